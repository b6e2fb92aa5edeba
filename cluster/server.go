package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	maxConnections = 4096
	// maxPending is what the server holds for a worker that does not read before it cuts it off.
	maxPending = 4 * MaxMessage
)

// Server is the coordinator's end: a NATS server, a connection to it, and a gossip member.
type Server struct {
	*Conn
	// Address is where workers find the coordinator.
	Address Address
	// Loopback reports that only this machine can connect.
	Loopback bool
	// HTTP is the third port. The caller serves it.
	HTTP net.Listener

	nats   *natsd.Server
	gossip *Gossip
	inbox  chan Arrival
}

// Arrival is one thing that the coordinator hears. Exactly one field is set.
type Arrival struct {
	Hello   *Hello
	Report  *Report
	Rumour  *Rumour
	Warning string // about something that was turned away
}

// Listen opens a coordinator's three ports; port 0 asks for any three in a row. advertise is
// the host that workers are told to use, or empty. A busy port gives syscall.EADDRINUSE.
func Listen(at Address, advertise string, keys *Keys) (*Server, error) {
	if at.Port != 0 {
		return listen(at, advertise, keys)
	}
	for tries := 1; ; tries++ {
		s, err := listen(Address{at.Host, anyPort()}, advertise, keys)
		if !errors.Is(err, syscall.EADDRINUSE) || tries == 20 {
			return s, err
		}
	}
}

func listen(at Address, advertise string, keys *Keys) (*Server, error) {
	ip, err := resolve(at.Host)
	if err != nil {
		return nil, err
	}
	if advertise == "" && ip.IsUnspecified() {
		advertise = ownAddress()
	}
	s := &Server{Address: Address{cmp.Or(advertise, at.Host), at.Port}, Loopback: ip.IsLoopback(), inbox: make(chan Arrival, 4096)}
	if err := s.open(Address{ip.String(), at.Port}, advertise, keys); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) open(at Address, advertise string, keys *Keys) (err error) {
	if s.HTTP, err = net.Listen("tcp", at.HTTP().String()); err == nil {
		err = probe(at)
	}
	if err != nil {
		return fmt.Errorf("%w; the coordinator needs ports %d to %d: stop what holds them, or change --listen", err, at.Port, at.HTTP().Port)
	}
	if s.gossip, err = startGossip(Coordinator, at.gossip(), advertise, keys, s.inbox); err != nil {
		return err
	}
	s.nats, err = natsd.NewServer(&natsd.Options{
		Host: at.Host, Port: at.Port, NoSigs: true, NoSystemAccount: true,
		TLSConfig: keys.tls.Clone(), TLSHandshakeFirst: true, TLSTimeout: 10,
		MaxConn: maxConnections, MaxPayload: MaxMessage, MaxPending: maxPending,
		WriteDeadline: time.Minute, PingInterval: 30 * time.Second,
	})
	if err != nil {
		return err
	}
	log := natsLog{inbox: s.inbox, fatal: make(chan string, 1)}
	s.nats.SetLogger(log, false, false)
	s.nats.Start()
	select {
	case reason := <-log.fatal:
		return errors.New(reason)
	default:
	}
	if s.Conn, err = connect("", nats.InProcessServer(s.nats), nats.Timeout(time.Minute)); err != nil {
		return err
	}
	return s.subscribe()
}

// probe binds the ports of NATS and gossip for a moment, as neither passes on why it could not.
func probe(at Address) error {
	for _, a := range []Address{at, at.gossip()} {
		listener, err := net.Listen("tcp", a.String())
		if err != nil {
			return err
		}
		listener.Close()
	}
	socket, err := net.ListenPacket("udp", at.gossip().String())
	if err != nil {
		return err
	}
	return socket.Close()
}

func (s *Server) subscribe() error {
	if _, err := s.nc.Subscribe(reportSubject, func(m *nats.Msg) {
		var report Report
		if err := decode(m.Data, &report); err != nil {
			offer(s.inbox, Arrival{Warning: "dropped a worker's report: " + err.Error()})
			return
		}
		s.deliver(Arrival{Report: &report})
	}); err != nil {
		return err
	}
	_, err := s.nc.Subscribe(helloSubject, func(m *nats.Msg) {
		hello, err := decodeHello(m.Data)
		if err != nil {
			offer(s.inbox, Arrival{Warning: "refused a worker: " + err.Error()})
			s.send(m.Reply, Welcome{Dismissal: &Dismissal{Abandon, "refused: " + err.Error()}})
			return
		}
		hello.reply = m.Reply
		s.deliver(Arrival{Hello: hello})
	})
	return err
}

func (s *Server) deliver(a Arrival) {
	select {
	case s.inbox <- a:
	case <-s.Done():
	}
}

// offer delivers what may be dropped, for callers that must not block.
func offer(inbox chan<- Arrival, a Arrival) {
	select {
	case inbox <- a:
	default:
	}
}

// Receive gives all that the coordinator hears. One worker's reports come in order.
func (s *Server) Receive() <-chan Arrival { return s.inbox }

// Answer replies to a worker that asked to join.
func (s *Server) Answer(h *Hello, w Welcome) error { return s.send(h.reply, w) }

// Order sends an order to a worker.
func (s *Server) Order(worker string, o Order) error { return s.send(orderSubject+worker, o) }

// Connected reports whether a worker's connection is open. A killed process's closes at once.
func (s *Server) Connected(worker string) bool {
	return s.nats.GlobalAccount().SubscriptionInterest(orderSubject + worker)
}

// ServeStatus answers Conn.Status with what status returns.
func (s *Server) ServeStatus(status func() any) error {
	_, err := s.nc.Subscribe(statusSubject, func(m *nats.Msg) { s.send(m.Reply, status()) })
	return err
}

// Close delivers what has been sent and releases the ports.
func (s *Server) Close() {
	if s.Conn != nil {
		s.Conn.Close()
	}
	if s.nats != nil {
		s.nats.Shutdown()
	}
	if s.gossip != nil {
		s.gossip.Close()
	}
	if s.HTTP != nil {
		s.HTTP.Close()
	}
}

// natsLog keeps the two things in the NATS server's log that concern a user.
type natsLog struct {
	inbox chan<- Arrival
	fatal chan string
}

func (natsLog) Noticef(string, ...any) {}
func (natsLog) Warnf(string, ...any)   {}
func (natsLog) Debugf(string, ...any)  {}
func (natsLog) Tracef(string, ...any)  {}

func (l natsLog) Errorf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if peer, _, _ := strings.Cut(line, " "); strings.Contains(line, "TLS handshake error") && strings.Contains(line, "certificate") {
		offer(l.inbox, Arrival{Warning: "refused a connection from " + peer + ": its token differs"})
	}
}

func (l natsLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, args...):
	default:
	}
}
