package cluster

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
)

const (
	// A rank lets its peers have meshBytes under way to it in all, which is well below
	// the point at which NATS would call it a slow consumer.
	meshBytes   = 16 << 20
	maxWindow   = 4 << 20
	maxPacket   = 256 << 10
	headerBytes = 20
)

// Mesh joins each pair of a set of ranks by a stream of bytes with flow control.
// One goroutine uses it. It has no deadline: it waits for a slow peer until its context ends.
type Mesh struct {
	ctx    context.Context
	conn   *Conn
	inbox  *nats.Subscription // nil in a mesh of one
	rank   int
	peers  []peer
	window uint64 // bytes that may be under way to one peer
	buffer []byte
}

// peer counts the bytes of both streams between this rank and another.
type peer struct {
	subject             string
	met                 bool
	sent, delivered     uint64 // ours: written, and known to be read
	arrived, read, told uint64 // theirs: queued or read, read, and known by them to be read
	queue               [][]byte
}

// packet is a stretch of a stream, perhaps empty, and an acknowledgement of the opposite one.
type packet struct {
	from         uint32
	offset, read uint64
	data         []byte
}

func (p packet) append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint32(b, p.from)
	b = binary.LittleEndian.AppendUint64(b, p.offset)
	b = binary.LittleEndian.AppendUint64(b, p.read)
	return append(b, p.data...)
}

func parsePacket(b []byte) (packet, bool) {
	if len(b) < headerBytes {
		return packet{}, false
	}
	order := binary.LittleEndian
	return packet{order.Uint32(b), order.Uint64(b[4:]), order.Uint64(b[12:]), b[headerBytes:]}, true
}

// Mesh returns once all size ranks have asked for the mesh of this name, which is never used twice.
func (c *Conn) Mesh(ctx context.Context, name string, rank, size int) (*Mesh, error) {
	m := &Mesh{ctx: ctx, conn: c, rank: rank, peers: make([]peer, size)}
	if size == 1 {
		return m, nil
	}
	m.window = min(maxWindow, meshBytes/uint64(size-1))
	for i := range m.peers {
		m.peers[i].subject = meshSubject + name + "." + strconv.Itoa(i)
	}
	var err error
	if m.inbox, err = c.nc.SubscribeSync(m.peers[rank].subject); err != nil {
		return nil, err
	}
	if err := m.meet(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// meet greets every peer. A greeting to one that does not listen yet is lost, so next
// greets each peer again on first hearing from it.
func (m *Mesh) meet() error {
	m.peers[m.rank].met = true
	for i := range m.peers {
		if i != m.rank {
			if err := m.post(&m.peers[i], nil); err != nil {
				return err
			}
		}
	}
	for i := range m.peers {
		for !m.peers[i].met {
			if _, err := m.next(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Exchange delivers send[i] to rank i and fills receive[i] from it, this rank included.
// Both ends of a pair agree on the length, which may be zero.
func (m *Mesh) Exchange(receive, send [][]byte) error {
	if err := context.Cause(m.ctx); err != nil {
		return err
	}
	copy(receive[m.rank], send[m.rank])
	type rest struct{ in, out []byte }
	open := make(map[int]rest, len(m.peers))
	advance := func(i int, r rest) (err error) {
		if r.in, err = m.drain(i, r.in); err != nil {
			return err
		}
		if r.out, err = m.fill(&m.peers[i], r.out); len(r.in)+len(r.out) == 0 {
			delete(open, i)
		} else {
			open[i] = r
		}
		return err
	}
	// Each rank starts with its neighbour, so that they do not all write to one at once.
	for k := 1; k < len(m.peers); k++ {
		i := (m.rank + k) % len(m.peers)
		if err := advance(i, rest{receive[i], send[i]}); err != nil {
			return err
		}
	}
	for len(open) > 0 {
		i, err := m.next()
		if err == nil {
			err = advance(i, open[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drain moves what has arrived from rank i into in, and returns the part still unfilled.
func (m *Mesh) drain(i int, in []byte) ([]byte, error) {
	p := &m.peers[i]
	for len(in) > 0 && len(p.queue) > 0 {
		data := p.queue[0]
		if len(data) > len(in) {
			return nil, fmt.Errorf("rank %d sent %d bytes where rank %d expected %d", i, len(data), m.rank, len(in))
		}
		in, p.queue[0], p.queue = in[copy(in, data):], nil, p.queue[1:]
		p.read += uint64(len(data))
	}
	// A packet is at most half a window, so the peer is never stuck behind a smaller debt.
	if p.read-p.told >= m.window/2 {
		return in, m.post(p, nil)
	}
	return in, nil
}

// fill sends as much of out as the window allows, and returns the rest.
func (m *Mesh) fill(p *peer, out []byte) ([]byte, error) {
	for len(out) > 0 {
		n := min(uint64(len(out)), maxPacket, m.window/2)
		if p.sent+n-p.delivered > m.window {
			break
		}
		if err := m.post(p, out[:n]); err != nil {
			return nil, err
		}
		out = out[n:]
	}
	return out, nil
}

func (m *Mesh) post(p *peer, data []byte) error {
	m.buffer = packet{uint32(m.rank), p.sent, p.read, data}.append(m.buffer[:0])
	p.sent, p.told = p.sent+uint64(len(data)), p.read
	m.conn.sent.Add(uint64(len(data)))
	m.conn.moved.Add(uint64(len(data)))
	return m.conn.nc.Publish(p.subject, m.buffer)
}

// next waits for a packet and returns the rank that sent it.
func (m *Mesh) next() (int, error) {
	message, err := m.inbox.NextMsgWithContext(m.ctx)
	if err != nil {
		return 0, err
	}
	from, err := m.accept(message.Data)
	if err != nil {
		return 0, err
	}
	m.conn.moved.Add(uint64(len(message.Data)))
	if p := &m.peers[from]; !p.met {
		p.met = true
		return from, m.post(p, nil)
	}
	return from, nil
}

// accept checks a packet against the streams' counts and queues its data.
func (m *Mesh) accept(raw []byte) (int, error) {
	in, ok := parsePacket(raw)
	if !ok || in.from >= uint32(len(m.peers)) || int(in.from) == m.rank {
		return 0, fmt.Errorf("rank %d got a packet from no rank of its group", m.rank)
	}
	p := &m.peers[in.from]
	if in.offset != p.arrived || in.read < p.delivered || in.read > p.sent || p.arrived+uint64(len(in.data))-p.read > m.window {
		return 0, fmt.Errorf("the stream from rank %d to rank %d broke at byte %d", in.from, m.rank, p.arrived)
	}
	p.delivered = in.read
	if len(in.data) > 0 {
		p.arrived += uint64(len(in.data))
		p.queue = append(p.queue, in.data)
	}
	return int(in.from), nil
}

// Broadcast gives every rank the short message of rank 0.
func (m *Mesh) Broadcast(message []byte) ([]byte, error) {
	length, err := m.fromFirst(binary.LittleEndian.AppendUint16(nil, uint16(len(message))), 2)
	if err != nil {
		return nil, err
	}
	return m.fromFirst(message, int(binary.LittleEndian.Uint16(length)))
}

func (m *Mesh) fromFirst(message []byte, size int) ([]byte, error) {
	receive, send := make([][]byte, len(m.peers)), make([][]byte, len(m.peers))
	receive[0] = make([]byte, size)
	if m.rank == 0 {
		for i := range send {
			send[i] = message
		}
	}
	return receive[0], m.Exchange(receive, send)
}

// Close stops listening, without waiting for the other ranks.
func (m *Mesh) Close() {
	if m.inbox != nil {
		m.inbox.Unsubscribe()
	}
}
