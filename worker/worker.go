package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

// redialInterval is short, since a restarted coordinator waits only a moment for its workers.
const redialInterval = 200 * time.Millisecond

// Options describe a worker.
type Options struct {
	Devices   []device.Offer
	MaxMemory int64 // the most that each device may use, or 0
	// GPUs must be set if the devices are GPUs. Without it, collectives go over NATS.
	GPUs *GPUs

	Coordinator cluster.Address
	Advertise   string
	// Keys is asked before each attempt to connect, until it stops returning cluster.ErrNoToken.
	Keys  func() (*cluster.Keys, error)
	Wait  time.Duration // for an absent coordinator
	Keep  bool          // wait for another run when one is done
	Build string

	// Model, with its Fingerprint, must be the run's. Without one, the coordinator's is used.
	Model       *model.Pretrained
	Fingerprint string

	// Log takes a line about the worker's life, from any goroutine. It may be nil.
	Log func(format string, args ...any)
}

// GPUs are the calls into NCCL and NVML.
type GPUs struct {
	// Loopback keeps NCCL's sockets on this machine. It is called before any group is made.
	Loopback func()
	// NewID makes the identity of a group, on its rank 0.
	NewID func() ([]byte, error)
	// Join makes a device one rank of a group. A group of one needs no identity.
	Join func(ctx context.Context, d device.Device, id []byte, rank, size int) (shard.Group, error)
	Read func(device.Info) (cluster.Reading, error)
}

type worker struct {
	Options
	keys   *cluster.Keys
	hello  cluster.Hello
	ranks  []*rank
	fatal  chan error // from any goroutine: the process can be of no more use
	loaded cargo
}

// cargo tells what the devices hold.
type cargo struct {
	run, model string
	precision  device.Type
}

// Run works until the run is done, and only then returns nil. When ctx ends, the worker
// leaves the run, handing over the state first if no other has it.
func Run(ctx context.Context, o Options) error {
	node, err := os.Hostname()
	if err != nil {
		return err
	}
	if o.Log == nil {
		o.Log = func(string, ...any) {}
	}
	w := &worker{Options: o, fatal: make(chan error, 1)}
	w.hello = cluster.Hello{
		Build: o.Build, Name: fmt.Sprintf("%s/%d", node, os.Getpid()), Node: node,
		MaxMemory: o.MaxMemory, Model: o.Fingerprint,
	}
	for _, offer := range o.Devices {
		w.hello.Devices, w.ranks = append(w.hello.Devices, offer.Info), append(w.ranks, startRank(offer, w.fail))
	}
	defer w.close()

	for done := false; ; {
		s, err := w.connect(ctx)
		if errors.Is(err, errDone) || errors.Is(err, errAbsent) && done {
			return nil
		} else if err != nil {
			return err
		}
		end := s.run(ctx)
		switch done = end.Then == cluster.Succeed; {
		case done && (!w.Keep || ctx.Err() != nil):
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("left the run before its end: %w", context.Cause(ctx))
		case end.Then == cluster.Fail:
			return errors.New(end.Reason)
		case end.Then == cluster.Abandon:
			return cluster.Permanent(errors.New(end.Reason))
		case done:
			w.Log("the run is done: waiting for another")
		default:
			w.Log("joining again, as %s", end.Reason)
		}
		if err := s.settle(ctx); err != nil {
			return err
		}
	}
}

func (w *worker) fail(err error) {
	select {
	case w.fatal <- err:
	default:
	}
}

var (
	errAbsent = errors.New("no coordinator answered")
	errDone   = errors.New("the run is done")
)

// connect waits for a coordinator that has a run to join.
func (w *worker) connect(ctx context.Context) (*session, error) {
	deadline, told := time.Now().Add(w.Wait), false
	for {
		s, err := w.dial(ctx)
		var d dismissed
		switch {
		case err == nil:
			return s, nil
		case errors.As(err, &d) && d.Then == cluster.Succeed && !w.Keep:
			return nil, errDone
		case errors.As(err, &d) && d.Then == cluster.Abandon:
			return nil, cluster.Permanent(err)
		case cluster.IsPermanent(err), w.keys == nil && !errors.Is(err, cluster.ErrNoToken):
			return nil, err
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%w at %s within %v (%w): start one, or check --coordinator and its --listen", errAbsent, w.Coordinator, w.Wait, err)
		case !told:
			told = true
			w.Log("waiting up to %v for a coordinator at %s: %v", w.Wait, w.Coordinator, err)
		}
		select {
		case <-time.After(redialInterval):
		case <-ctx.Done():
			return nil, fmt.Errorf("stopped waiting for a coordinator: %w", context.Cause(ctx))
		}
	}
}

// dismissed is the answer of a coordinator that does not let the worker in.
type dismissed struct{ cluster.Dismissal }

func (d dismissed) Error() string { return d.Reason }

func (w *worker) dial(ctx context.Context) (_ *session, err error) {
	if w.keys == nil {
		if w.keys, err = w.Keys(); err != nil {
			return nil, err
		}
	}
	conn, err := cluster.Dial(w.Coordinator, w.keys)
	if err != nil {
		return nil, err
	}
	hello := w.hello
	hello.Worker = rand.Text()
	s := &session{worker: w, conn: conn, id: hello.Worker}
	if s.welcome, s.orders, err = conn.Join(ctx, hello); err == nil && s.welcome.Dismissal != nil {
		err = dismissed{*s.welcome.Dismissal}
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

// close releases the devices, but does not wait long for one that hangs.
func (w *worker) close() {
	for _, r := range w.ranks {
		close(r.quit)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for _, r := range w.ranks {
		select {
		case <-r.closed:
		case <-ctx.Done():
		}
	}
}
