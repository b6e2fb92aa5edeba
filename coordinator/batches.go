package coordinator

import (
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
)

// batch is the rows of a task.
type batch struct {
	task       task
	generation int
	rows       []packed.Row
	targets    int
	sentAhead  bool
	began      time.Time
}

func (b batch) is(t task, generation int) bool { return b.task == t && b.generation == generation }

func (c *Coordinator) read(t task, generation int) (batch, error) {
	corpus, first, n := c.train, (t.step-1)*c.settings.Batch, c.settings.Batch
	if t.heldOut > 0 {
		corpus, first = c.heldOut, (t.heldOut-1)*n
		n = min(n, corpus.Len()-first)
	}
	rows, err := corpus.Rows(first, n)
	return batch{task: t, generation: generation, rows: rows, targets: packed.Targets(rows)}, err
}

// share is a team's part of a batch.
func (c *Coordinator) share(b batch, team int) *cluster.Work {
	share, size := c.machine.layout.Share(team), c.settings.MicroBatch
	first, end := min(share.First*size, len(b.rows)), min(share.End()*size, len(b.rows))
	return &cluster.Work{Step: b.task.step, HeldOut: b.task.heldOut > 0, FirstRow: first, Targets: b.targets, Rows: b.rows[first:end]}
}

// work completes the Work of an order.
func (c *Coordinator) work(t tell) (*cluster.Work, error) {
	if generation := t.order.Generation; !c.batch.is(t.task, generation) {
		began, b := time.Now(), c.ahead
		if !b.is(t.task, generation) || !b.sentAhead {
			var err error
			if b, err = c.read(t.task, generation); err != nil {
				return nil, err
			}
		}
		c.batch, c.batch.began = b, began
	}
	if c.batch.sentAhead {
		return &cluster.Work{Step: t.task.step, Kept: true}, nil
	}
	return c.share(c.batch, t.team), nil
}

// sendAhead reads and sends the next step's rows while the ranks compute, so that they wait
// only for the commit. If it fails, or a step ends before it is called, the rows go with the commit.
func (c *Coordinator) sendAhead() {
	m := c.machine
	next := task{step: m.committed + 2}
	if m.phase != working || m.task.heldOut > 0 || next.step > m.steps || c.ahead.is(next, m.generation) {
		return
	}
	var err error
	c.ahead, err = c.read(next, m.generation)
	for _, r := range m.seats {
		if err == nil {
			err = c.server.Order(r.worker.Worker, cluster.Order{Device: r.index, Generation: m.generation, Ahead: c.share(c.ahead, r.team)})
		}
	}
	c.ahead.sentAhead = err == nil
}

// tally averages an evaluation's batches: ce over targets, and the rest over micro-batches, as a step does.
type tally struct {
	targets, microBatches float64
	sum                   model.Metrics
}

func (t *tally) add(m model.Metrics, b batch, microBatch int) {
	targets, microBatches := float64(b.targets), float64((len(b.rows)+microBatch-1)/microBatch)
	t.targets, t.microBatches = t.targets+targets, t.microBatches+microBatches
	t.sum.CE += targets * m.CE
	t.sum.Loss += microBatches * (m.Loss - m.CE)
	t.sum.BT += microBatches * m.BT
	t.sum.Diversity += microBatches * m.Diversity
}

func (t *tally) mean(step int) model.Metrics {
	ce, n := t.sum.CE/max(t.targets, 1), t.microBatches
	return model.Metrics{Step: step, CE: ce, Loss: ce + t.sum.Loss/n, BT: t.sum.BT / n, Diversity: t.sum.Diversity / n}
}
