package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/nats-io/nats.go"
)

const (
	// BeatInterval is how often a worker sends a Beat.
	BeatInterval = 500 * time.Millisecond
	// patience is how long a peer may leave a ping, a request or a write unanswered.
	patience = 20 * time.Second
)

// ErrWrongToken means that the other end answered and does not hold this token.
var ErrWrongToken = Permanent(errors.New("the token differs from the coordinator's: set NDL_TOKEN to what `ndl-coord token` prints on its machine"))

// Conn is one connection to a coordinator's NATS server. Any goroutine may use it.
type Conn struct {
	nc      *nats.Conn
	closed  chan struct{} // by either end
	dropped chan struct{} // by Close: nobody reads the orders that are left
	drop    sync.Once
	sent    atomic.Uint64 // bytes of collectives
	moved   atomic.Uint64 // bytes of collectives and transfers, either way

	sending sync.Mutex
	buffer  bytes.Buffer // for the message being sent
}

// Dial makes one attempt to connect. Both ends prove that they hold the token.
func Dial(coordinator Address, keys *Keys) (*Conn, error) {
	const pings = 10
	c, err := connect("tls://"+coordinator.String(), nats.Secure(keys.tls), nats.TLSHandshakeFirst(), nats.Timeout(5*time.Second),
		nats.PingInterval(patience/pings), nats.MaxPingsOutstanding(pings), nats.FlusherTimeout(patience))
	if _, wrong := errors.AsType[*tls.CertificateVerificationError](err); wrong {
		return nil, ErrWrongToken
	}
	if errors.Is(err, nats.ErrNoServers) {
		return nil, errors.New("nothing listens there")
	}
	return c, err
}

func connect(url string, options ...nats.Option) (*Conn, error) {
	c := &Conn{closed: make(chan struct{}), dropped: make(chan struct{})}
	nc, err := nats.Connect(url, append(options, nats.NoReconnect(),
		nats.ClosedHandler(func(*nats.Conn) { close(c.closed) }),
		// Any error here means that a message was dropped, which only closing makes known.
		nats.ErrorHandler(func(nc *nats.Conn, _ *nats.Subscription, _ error) { nc.Close() }))...)
	if err != nil {
		return nil, err
	}
	c.nc = nc
	return c, nil
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.closed }

// Close sends what is buffered and ends the connection.
func (c *Conn) Close() {
	c.drop.Do(func() { close(c.dropped) })
	c.nc.Close()
}

// Sent is the number of bytes that collectives have sent.
func (c *Conn) Sent() uint64 { return c.sent.Load() }

// Progress moves for as long as bulk data does, so that a slow network is not taken for a hang.
func (c *Conn) Progress() uint64 { return c.moved.Load() }

// Join introduces a worker. Unless the Welcome turns it away, its orders follow on the channel,
// which is closed after the last order that the connection delivered.
func (c *Conn) Join(ctx context.Context, hello Hello) (Welcome, <-chan Order, error) {
	// The coordinator waits for answers before it sends more, so only a few orders a device are ever queued.
	messages := make(chan *nats.Msg, 16*MaxDevices)
	if _, err := c.nc.ChanSubscribe(orderSubject+hello.Worker, messages); err != nil {
		return Welcome{}, nil, err
	}
	hello.Protocol = protocol
	var welcome Welcome
	if err := c.request(ctx, helloSubject, hello, &welcome); err != nil {
		return Welcome{}, nil, err
	}
	orders := make(chan Order)
	go c.forward(orders, messages)
	return welcome, orders, nil
}

func (c *Conn) forward(orders chan<- Order, messages <-chan *nats.Msg) {
	defer close(orders)
	for {
		var m *nats.Msg
		select {
		case m = <-messages:
		case <-c.closed:
			if len(messages) == 0 {
				return
			}
			m = <-messages
		}
		var order Order
		if decode(m.Data, &order) != nil {
			c.nc.Close()
			return
		}
		select {
		case orders <- order:
		case <-c.dropped:
			return
		}
	}
}

// Report tells the coordinator something. It has no error to return: a connection that
// cannot send is closed, and both ends learn of that.
func (c *Conn) Report(r Report) {
	if c.send(reportSubject, r) != nil {
		c.nc.Close()
	}
}

// Status asks the coordinator for its status.
func (c *Conn) Status(ctx context.Context, status any) error {
	return c.request(ctx, statusSubject, nil, status)
}

func (c *Conn) send(subject string, message any) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.buffer.Reset()
	if err := cbor.MarshalToBuffer(message, &c.buffer); err != nil {
		return err
	}
	return c.nc.Publish(subject, c.buffer.Bytes())
}

func (c *Conn) request(ctx context.Context, subject string, question, answer any) error {
	data, err := encode(question)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := c.nc.RequestWithContext(ctx, subject, data)
	if err != nil {
		return fmt.Errorf("the coordinator did not answer: %w", err)
	}
	return decode(reply.Data, answer)
}
