package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ndlora/ndl/cluster"
)

const (
	// leaveLimit keeps an exit within the 30 s that Kubernetes and Slurm allow by default.
	leaveLimit = 25 * time.Second
	// hangLimit is how long a device may stand still once it has been told to stop.
	hangLimit = 10 * time.Second
)

// session is one membership, which lasts as long as its connection.
type session struct {
	*worker
	conn    *cluster.Conn
	id      string
	welcome cluster.Welcome
	orders  <-chan cluster.Order

	snapshot snapshot
	prepared chan struct{} // closed once the model is loaded, or never will be
}

// run obeys the coordinator until the membership ends, and says what is to happen next.
func (s *session) run(leave context.Context) cluster.Dismissal {
	ctx, cancel := context.WithCancel(context.WithoutCancel(leave))
	defer cancel()
	defer s.conn.Close()
	s.Log("joined %s", s.Coordinator)
	if s.GPUs != nil && s.welcome.Loopback {
		s.GPUs.Loopback()
	}
	s.prepared = make(chan struct{})
	go s.prepare(ctx)
	go s.beat(ctx)
	go s.gossip(ctx)

	// A Halt ends a rank's context from here, so that it reaches a rank that is blocked.
	generations := make([]generation, len(s.ranks))
	leaving, overdue := leave.Done(), (<-chan time.Time)(nil)
	for {
		select {
		case o, open := <-s.orders:
			switch {
			case !open:
				return cluster.Dismissal{Then: cluster.Rejoin, Reason: "the connection to the coordinator is lost"}
			case o.Dismissal != nil:
				return *o.Dismissal
			case o.Device < 0 || o.Device >= len(s.ranks):
				continue
			case o.Halt:
				generations[o.Device].renew(ctx)
			case o.Ahead != nil:
				generations[o.Device].ahead = o.Ahead
				continue
			case o.Work != nil && o.Work.Kept:
				o.Work = generations[o.Device].ahead
			}
			r, within := s.ranks[o.Device], generations[o.Device].ctx
			r.do(func() error { return r.obey(within, s, o) })
		case <-leaving:
			s.Log("leaving the run")
			s.report(cluster.Report{Kind: cluster.Leaving})
			leaving, overdue = nil, time.After(leaveLimit)
		case <-overdue:
			return cluster.Dismissal{Then: cluster.Fail}
		case err := <-s.fatal:
			s.report(cluster.Report{Kind: cluster.Quit, Reason: fmt.Sprintf("worker %s failed: %v", s.hello.Name, err)})
			return cluster.Dismissal{Then: cluster.Fail, Reason: err.Error()}
		}
	}
}

// generation is the context of one rank's groups and work, and its next step's rows.
type generation struct {
	ctx    context.Context
	cancel context.CancelFunc
	ahead  *cluster.Work
}

func (g *generation) renew(parent context.Context) {
	if g.cancel != nil {
		g.cancel()
	}
	g.ctx, g.cancel = context.WithCancel(parent)
}

func (s *session) report(r cluster.Report) {
	r.Worker, r.Sent = s.id, s.conn.Sent()
	s.conn.Report(r)
}

// prepare puts the run's model on every device, unless it is there from an earlier session.
func (s *session) prepare(ctx context.Context) {
	defer close(s.prepared)
	err := s.conn.Serve(s.id, func(name string) io.ReaderAt {
		if name == cluster.StateFile {
			return &s.snapshot
		}
		return nil
	})
	if err != nil {
		return // the connection has closed
	}
	if want := (cargo{s.welcome.Run, s.welcome.Model.Fingerprint, s.welcome.Precision}); s.loaded != want {
		if err := s.load(ctx); errors.Is(err, cluster.ErrTransfer) && s.lost() {
			return
		} else if err != nil {
			s.fail(err)
			return
		}
		s.loaded = want
	}
	s.report(s.vitals()) // so that a failing GPU is never seated
	s.report(cluster.Report{Kind: cluster.Ready})
}

// lost reports whether the connection has closed, or is about to.
func (s *session) lost() bool {
	select {
	case <-s.conn.Done():
		return true
	case <-time.After(time.Second):
		return false
	}
}

func (s *session) load(ctx context.Context) error {
	pretrained := s.Model
	if pretrained == nil {
		var err error
		if pretrained, err = s.obtain(ctx, s.welcome.Model); err != nil {
			return err
		}
		defer pretrained.Close()
	}
	results := make(chan error, len(s.ranks))
	for _, r := range s.ranks {
		r.do(func() error {
			results <- r.load(pretrained, s.welcome.Precision)
			return nil
		})
	}
	var first error
	for _, r := range s.ranks {
		select {
		case err := <-results:
			if first == nil {
				first = err
			}
		case <-r.quit:
			return errors.New("the worker is closing")
		}
	}
	return first
}

func (s *session) beat(ctx context.Context) {
	for tick := time.Tick(cluster.BeatInterval); ; {
		select {
		case <-tick:
			s.report(s.vitals())
		case <-ctx.Done():
			return
		}
	}
}

func (s *session) vitals() cluster.Report {
	report := cluster.Report{Kind: cluster.Beat}
	for _, r := range s.ranks {
		v := cluster.Vitals{Progress: r.progress() + s.conn.Progress()}
		if s.GPUs != nil {
			if reading, err := s.GPUs.Read(r.Info); err == nil { // training does not need NVML
				v.Reading = &reading
			}
		}
		report.Vitals = append(report.Vitals, v)
	}
	return report
}

// gossip only hastens the finding of a vanished host, so a worker can do without it.
func (s *session) gossip(ctx context.Context) {
	g, err := s.conn.Gossip(s.id, s.Advertise, s.Coordinator, s.keys)
	if err != nil {
		if ctx.Err() == nil {
			s.Log("going on without gossip: %v", err)
		}
		return
	}
	<-ctx.Done()
	g.Close()
}

// settle waits, after run, until every device has dropped the session's work.
func (s *session) settle(ctx context.Context) error {
	select {
	case <-s.prepared:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for _, r := range s.ranks {
		idle := make(chan struct{})
		r.do(func() error {
			defer close(idle)
			return r.halt()
		})
		if err := r.await(ctx, idle); err != nil {
			return err
		}
	}
	select {
	case err := <-s.fatal:
		return err
	default:
		return nil
	}
}
