package coordinator

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// data is what a run learns from, and where it starts.
type data struct {
	train, heldOut Corpus
	settings       model.Settings // with the run's length fixed
	initial        func() *model.Adapter
}

// opened is the result of openData.
type opened struct {
	data
	err error
}

// openData does the slow part of starting. Only a fresh run is sure to need its first values.
func openData(ctx context.Context, o Options, fresh bool) opened {
	d := data{initial: sync.OnceValue(func() *model.Adapter { return model.NewAdapter(o.Model.Config, o.Settings) })}
	if o.InitAdapter != "" {
		given := model.ZeroAdapter(o.Model.Config, o.Settings)
		if err := given.Adopt(o.InitAdapter, o.Model); err != nil {
			return opened{err: cluster.Permanent(fmt.Errorf("--init-adapter: %w", err))}
		}
		d.initial = func() *model.Adapter { return given }
	} else if fresh {
		go d.initial()
	}
	var err error
	if d.train, d.heldOut, err = o.Data(ctx); err != nil {
		return opened{err: err}
	}
	if d.settings, err = o.Settings.Fit(d.train.Len()); err != nil {
		return opened{err: cluster.Permanent(err)}
	}
	if fresh {
		d.initial() // here, the wait does not hold the loop up
	}
	return opened{data: d}
}

// prepare holds the data against the run's folder, and returns the event that follows.
func (c *Coordinator) prepare(o opened) any {
	if o.err != nil {
		return stopped{o.err}
	}
	c.mu.Lock()
	c.data = o.data
	c.mu.Unlock()
	run := card{Base: c.options.Base, Data: c.train.Fingerprint(), Settings: c.settings}
	if c.options.InitAdapter != "" {
		run.Initial = fmt.Sprintf("%.16x", sha256.Sum256(device.Raw(c.initial().Values)))
	}
	p := prepared{steps: c.settings.Steps, committed: c.folder.metrics.last()}
	if c.heldOut != nil {
		run.HeldOut, p.evalBatches = c.heldOut.Fingerprint(), (c.heldOut.Len()+c.settings.Batch-1)/c.settings.Batch
	}
	if err := c.folder.begin(run); err != nil {
		return stopped{err}
	}
	if c.folder.finished() {
		c.note("this run is finished already")
		return exported{}
	}
	last, err := c.load()
	if err == nil {
		err = c.rewind(p.committed) // a power cut may have left an evaluation beyond the last step
	}
	if err != nil {
		return stopped{err}
	}
	if p.saved, p.evaluated = last.step, c.folder.heldOut.last(); p.committed > 0 {
		c.note(fmt.Sprintf("resuming: %d of %d steps are done, and step %d is saved", p.committed, p.steps, p.saved))
	}
	return p
}
