package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
)

// perform carries out an action, and returns the event that answers it, if there is one yet.
func (c *Coordinator) perform(ctx context.Context, action any) (event any, err error) {
	switch a := action.(type) {
	case tell:
		return nil, c.tell(a)
	case record:
		return recorded{}, c.record(a)
	case rewind:
		return nil, c.rewind(a.step)
	case load:
		return c.load()
	case store:
		c.store(ctx, a)
	case export:
		return exported{}, c.export()
	case announce:
		c.offer.Swap(nil).close() // every rank has the state by now
		cluster.ReleaseCopies()
		c.options.Watcher.Seated(c.Status())
	case note:
		c.note(string(a))
	case exit:
		c.farewell = a.farewell
		return a, nil
	default:
		panic(fmt.Sprintf("coordinator: unknown action %T", action))
	}
	return nil, nil
}

func (c *Coordinator) tell(t tell) (err error) {
	switch o := &t.order; {
	case o.Dismissal != nil && t.worker == c.saver:
		c.stopSave()
	case o.Seat != nil:
		o.Seat.Settings = c.settings
	case o.Work != nil:
		o.Work, err = c.work(t) // without it, the rest of the order still holds
	}
	return errors.Join(err, c.server.Order(t.worker, t.order))
}

func (c *Coordinator) record(a record) error {
	r, journal := Record{Metrics: a.metrics}, c.folder.metrics
	if a.task.heldOut == 0 {
		r.TokensPerSecond = float64(packed.Inputs(c.batch.rows)) / time.Since(c.batch.began).Seconds()
	} else {
		if a.task.heldOut == 1 {
			c.tally = tally{}
		}
		if c.tally.add(a.metrics, c.batch, c.settings.MicroBatch); a.task.heldOut < c.machine.evalBatches {
			return nil
		}
		r, journal = Record{Metrics: c.tally.mean(a.task.step), HeldOut: true}, c.folder.heldOut
	}
	c.mu.Lock()
	err := journal.add(r)
	c.mu.Unlock()
	if err != nil {
		return fmt.Errorf("recording step %d: %w", r.Step, err)
	}
	c.options.Watcher.Recorded(r)
	return nil
}

func (c *Coordinator) rewind(step int) error {
	c.mu.Lock()
	err := errors.Join(c.folder.heldOut.cut(step), c.folder.metrics.cut(step))
	c.mu.Unlock()
	if err == nil {
		c.options.Watcher.Rewound(step)
	}
	return err
}

// load offers the last sound checkpoint or, with none, the state before the first step.
func (c *Coordinator) load() (loaded, error) {
	last := c.offer.Load()
	if last != nil && last.step == c.machine.saved {
		return loaded{last.step, last.Size()}, nil
	}
	last, err := c.folder.newest(c.stateSize(), c.note)
	if err != nil {
		return loaded{}, err
	}
	if last == nil {
		last = &checkpoint{SectionReader: model.State{Values: c.initial().Values}.File()}
	}
	c.offer.Swap(last).close()
	return loaded{last.step, last.Size()}, nil
}

func (c *Coordinator) store(ctx context.Context, a store) {
	ctx, cancel := context.WithCancel(ctx)
	c.saver, c.stopSave = a.worker, cancel
	c.saves.Go(func() {
		defer cancel()
		err := c.folder.save(a.step, func(w io.Writer) error {
			return c.server.Fetch(ctx, w, a.worker, cluster.File{Name: cluster.StateFile, Size: a.size})
		})
		if err != nil {
			err = fmt.Errorf("%s: %w", c.folder.checkpointPath(a.step), err)
		}
		c.inbox <- stored{a.step, err}
	})
}

func (c *Coordinator) export() error {
	last, adapter := c.offer.Load(), model.ZeroAdapter(c.options.Model.Config, c.settings)
	if err := last.read(len(adapter.Values), func(vector, first int, piece []float32) {
		if vector == 0 {
			copy(adapter.Values[first:], piece)
		}
	}); err != nil {
		return fmt.Errorf("%s: %w", c.folder.checkpointPath(last.step), err)
	}
	// Every other update is proven by the step after it.
	if model.FirstNotFinite(adapter.Values) >= 0 {
		return cluster.Permanent(fmt.Errorf("the adapter is not finite after step %d: start a new run with a lower --lr", last.step))
	}
	if err := errors.Join(c.folder.heldOut.sync(), adapter.Save(c.Adapter(), c.options.Base)); err != nil {
		return fmt.Errorf("writing %s: %w", c.Adapter(), err)
	}
	return nil
}

// Adapter is the folder that holds the adapter once the run is done.
func (c *Coordinator) Adapter() string { return c.folder.path(adapterName) }
