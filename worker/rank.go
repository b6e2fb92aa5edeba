package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

// rank is a device and the goroutine that owns it.
type rank struct {
	device.Offer
	jobs         chan func() error
	quit, closed chan struct{}

	mu     sync.Mutex // lets other goroutines read the device's progress
	device device.Device

	backbone *model.Backbone
	trainer  *shard.Trainer // nil until the first seat, which brings the settings
	groups   []shard.Group
	number   int // in the layout
	holds    cluster.Mark
}

// startRank runs jobs in order, on one thread. An error from one goes to fail.
func startRank(offer device.Offer, fail func(error)) *rank {
	// The coordinator waits for answers, so no more than a few jobs are ever queued, but for
	// the halts of a crowd of workers that join together.
	r := &rank{Offer: offer, jobs: make(chan func() error, 4096), quit: make(chan struct{}), closed: make(chan struct{})}
	go func() {
		runtime.LockOSThread()
		defer close(r.closed)
		defer r.unload()
		for {
			select {
			case job := <-r.jobs:
				if err := job(); err != nil {
					fail(err)
					<-r.quit
					return
				}
			case <-r.quit:
				return
			}
		}
	}()
	return r
}

func (r *rank) String() string {
	if r.Backend == "cpu" {
		return "the CPU"
	}
	return fmt.Sprintf("GPU %d", r.Index)
}

func (r *rank) do(job func() error) { r.jobs <- job }

func (r *rank) progress() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.device == nil {
		return 0
	}
	return r.device.Progress()
}

// await waits for done for as long as the device moves.
func (r *rank) await(ctx context.Context, done <-chan struct{}) error {
	for {
		before := r.progress()
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(hangLimit):
			if r.progress() == before {
				return fmt.Errorf("%s hangs: check it with nvidia-smi, and start the worker again", r)
			}
		}
	}
}

func (r *rank) swap(d device.Device) (old device.Device) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, r.device = r.device, d
	return old
}

func (r *rank) load(p *model.Pretrained, precision device.Type) error {
	r.unload()
	d, err := r.Open(precision)
	if err == nil {
		r.swap(d)
		r.backbone, err = model.Load(d, p)
	}
	if err != nil {
		return fmt.Errorf("loading the model: %w", err)
	}
	return nil
}

func (r *rank) unload() {
	r.disband()
	if d := r.swap(nil); d != nil {
		d.Close()
	}
	r.backbone, r.trainer, r.holds = nil, nil, cluster.Mark{}
}

func (r *rank) disband() {
	for _, g := range r.groups {
		g.Close()
	}
	r.groups = nil
}

// halt leaves the groups. An error is the device's own, and only a new process can clear it.
func (r *rank) halt() error {
	r.disband()
	if r.device == nil {
		return nil
	}
	return r.device.Sync()
}

// obey carries out an order within its generation's context. It returns only errors that end the worker.
func (r *rank) obey(ctx context.Context, s *session, o cluster.Order) error {
	answer := func(report cluster.Report) {
		report.Device, report.Generation = o.Device, o.Generation
		s.report(report)
	}
	if o.Halt {
		if err := r.halt(); err != nil {
			return err
		}
		answer(cluster.Report{Kind: cluster.Halted, Holds: r.holds})
	}
	// A step that is committed is applied even if its generation has ended since.
	if o.Apply {
		r.trainer.Apply()
		r.holds.Step++
	}
	if o.Snapshot {
		state, err := r.trainer.Snapshot(s.snapshot.room())
		if err != nil {
			return err
		}
		go func() { answer(cluster.Report{Kind: cluster.Offered, Size: s.snapshot.set(state)}) }()
	}
	if o.Seat == nil && o.Work == nil || ctx.Err() != nil {
		return nil
	}
	var metrics *shard.Metrics
	var err error
	if o.Seat != nil {
		err = r.seat(ctx, s, o.Seat)
	} else {
		metrics, err = r.work(ctx, o.Work)
	}
	spoilt, isSpoilt := errors.AsType[*shard.NotFinite](err)
	switch _, isOwn := errors.AsType[ownFault](err); {
	case err == nil:
		answer(cluster.Report{Kind: cluster.Done, Metrics: metrics})
	case isSpoilt:
		answer(cluster.Report{Kind: cluster.Spoilt, Culprits: spoilt.Ranks})
	case isOwn:
		return err
	default:
		if err := r.halt(); err != nil {
			return err
		}
		if ctx.Err() == nil {
			answer(cluster.Report{Kind: cluster.Failed, Reason: err.Error()})
		}
	}
	return nil
}

// ownFault is an error that no regrouping would mend.
type ownFault struct{ error }

func (r *rank) work(ctx context.Context, w *cluster.Work) (*shard.Metrics, error) {
	compute := r.trainer.Gradient
	if w.HeldOut {
		compute = r.trainer.Evaluate
	}
	metrics, err := compute(ctx, shard.Work{Step: w.Step, FirstRow: w.FirstRow, Rows: w.Rows, Targets: w.Targets})
	if r.number != 0 { // all ranks have the same
		return nil, err
	}
	return &metrics, err
}
