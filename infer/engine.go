package infer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// Options configure an Engine.
type Options struct {
	Precision device.Type
	// Window is the most tokens of one sequence that the model reads. 0 is the model's own
	// limit, or as much of that as fits the device's memory.
	Window int
	// Held, if not 0, is the most tokens that requests will hold at one time. The cache is no
	// larger, which spares a CPU from clearing memory for it, and the window may be no longer.
	Held int
}

// Engine runs requests on one device. Its methods may be called from any goroutine.
type Engine struct {
	room  model.Capacity // Tokens and Asks are for one stream
	vocab int
	lanes []*lane

	arrivals chan *job
	life     context.Context // its cause says why the engine stopped
	stop     context.CancelCauseFunc
	done     chan struct{}
}

// ErrClosed is what requests fail with after Close.
var ErrClosed = errors.New("the engine is closed")

// Start loads a model and its adapters onto a device. A nil adapter is the base model.
func Start(offer device.Offer, base *model.Pretrained, adapters []*model.Adapter, o Options) (*Engine, error) {
	room, err := plan(offer.Info, base.Config, adapters, o)
	if err != nil {
		return nil, err
	}
	return start(offer, base, adapters, o.Precision, room)
}

func start(offer device.Offer, base *model.Pretrained, adapters []*model.Adapter, precision device.Type, room model.Capacity) (*Engine, error) {
	e := &Engine{room: room, vocab: base.Config.Vocab, arrivals: make(chan *job), done: make(chan struct{})}
	e.life, e.stop = context.WithCancelCause(context.Background())
	ready := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer close(e.done)
		d, err := offer.Open(precision)
		if err == nil {
			defer d.Close()
			err = e.load(d, base, adapters)
		}
		if err == nil {
			close(ready)
			err = e.loop()
		}
		e.stop(fmt.Errorf("%s: %w", offer.Name, err))
	}()
	select {
	case <-ready:
		return e, nil
	case <-e.done:
		return nil, e.Err()
	}
}

func (e *Engine) load(d device.Device, base *model.Pretrained, adapters []*model.Adapter) error {
	net, err := model.Load(d, base)
	if err != nil {
		return err
	}
	for _, adapter := range adapters {
		decoder, err := model.NewDecoder(net, adapter, share(e.room, model.SettingsOf(adapter)))
		if err != nil {
			return err
		}
		e.lanes = append(e.lanes, &lane{decoder: decoder, cache: newCache(e.room.Slots)})
	}
	return d.Sync()
}

// loop gives each adapter that has work one step in turn.
func (e *Engine) loop() error {
	for e.life.Err() == nil {
		if !slices.ContainsFunc(e.lanes, (*lane).busy) {
			select {
			case j := <-e.arrivals:
				e.lanes[j.Adapter].enqueue(j)
			case <-e.life.Done():
			}
		}
		for _, l := range e.lanes {
			e.collect()
			if err := l.step(); err != nil {
				return err
			}
		}
	}
	return e.Err()
}

// collect takes in the requests that came during the last step.
func (e *Engine) collect() {
	for {
		select {
		case j := <-e.arrivals:
			e.lanes[j.Adapter].enqueue(j)
		default:
			return
		}
	}
}

// Run waits for its turn and carries out a request. When ctx ends, the request gives up its
// place before the next step. None of its functions is called after Run has returned.
func (e *Engine) Run(ctx context.Context, r Request) (*Result, error) {
	if err := e.check(&r); err != nil {
		return nil, err
	}
	j := newJob(ctx, r)
	select {
	case e.arrivals <- j:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-e.done:
		return nil, e.Err()
	}
	for {
		select {
		case deliver, more := <-j.news:
			if more {
				deliver()
			} else if j.err != nil {
				return nil, j.err
			} else {
				return &j.result, nil
			}
		case <-e.done:
			return nil, e.Err()
		}
	}
}

// Window is the most tokens of one sequence that the model reads. It predicts one more.
func (e *Engine) Window() int { return e.room.Positions }

// Done is closed when the engine has stopped, after Close or because its device failed.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err says why the engine stopped, and is nil until then.
func (e *Engine) Err() error { return context.Cause(e.life) }

// Close fails the requests that are under way and releases the device.
func (e *Engine) Close() {
	e.stop(ErrClosed)
	<-e.done
}
