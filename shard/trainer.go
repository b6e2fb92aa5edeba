package shard

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
)

// Work is a team's part of a step.
type Work struct {
	Step     int          // counted from 1
	FirstRow int          // of Rows, among the step's
	Rows     []packed.Row // the team's micro-batches, one after another
	Targets  int          // in the whole step
}

// Metrics are a step's figures.
type Metrics = model.Metrics

// NotFinite is the error that every rank returns when a step's loss or gradient holds an
// infinity or a NaN. Nothing was applied, and the groups are still usable.
type NotFinite struct {
	Step  int
	Ranks []int // whose own gradient was bad; none if only the loss or the sum was
}

func (e *NotFinite) Error() string {
	if len(e.Ranks) == 0 {
		return fmt.Sprintf("the loss or gradient of step %d is not finite", e.Step)
	}
	return fmt.Sprintf("the gradient of step %d is not finite on rank %v", e.Step, e.Ranks)
}

// Trainer is one rank. It holds the whole adapter and optimizer state, whatever its seat.
type Trainer struct {
	d         device.Device
	model     *model.Model
	stretches []model.Stretch
	step      int // how many are applied
	btWeight  float32

	// The last Gradient's results, which Apply makes part of the state.
	pending       Metrics
	pendingWeight float32

	memory      device.Memory // of the stages
	stages      *stages
	rank, ranks int
	world       Group
}

// NewTrainer makes room for the state beside a backbone on d.
func NewTrainer(d device.Device, net *model.Backbone, s model.Settings) (*Trainer, error) {
	m, err := model.New(net, s)
	return &Trainer{d: d, model: m, stretches: stretches(net.Config, s)}, err
}

// Step is the number of steps that the state has taken.
func (t *Trainer) Step() int { return t.step }

// Restore replaces the state.
func (t *Trainer) Restore(s model.State) error { return t.Load(s.File()) }

// Load is Restore from a state's File, of which the host holds only a piece at a time.
// If it fails, the trainer has no state.
func (t *Trainer) Load(file io.Reader) error {
	vectors := t.model.Vectors()
	for _, moment := range vectors[1:] { // the file may leave them out
		t.d.Zero(moment)
	}
	size := vectors[0].Len()
	s, err := model.ReadState(file, size, func(vector, first int, piece []float32) {
		t.d.Write(vectors[vector].Reshape(size, 1).Slice(first, len(piece)), device.Raw(piece))
	})
	if err != nil {
		return err
	}
	t.step, t.btWeight = s.Step, s.BTWeight
	t.model.Refresh()
	return t.d.Sync()
}

// Snapshot copies the state to the host, into the memory of an earlier snapshot or of the zero State.
func (t *Trainer) Snapshot(s model.State) (model.State, error) {
	s.Step, s.BTWeight = t.step, t.btWeight
	for i, values := range []*[]float32{&s.Values, &s.M, &s.V} {
		vector := t.model.Vectors()[i]
		if len(*values) != vector.Len() {
			*values = make([]float32, vector.Len())
		}
		if err := t.d.Read(device.Raw(*values), vector); err != nil {
			return model.State{}, err
		}
	}
	return s, nil
}

// Seat gives the trainer its place in a layout, and allocates all that steps will need.
// In team, ranks count from the team's first.
func (t *Trainer) Seat(l Layout, rank int, world, team Group) (err error) {
	if t.memory != nil {
		t.d.Free(t.memory)
	}
	number, place := l.Place(rank)
	t.rank, t.ranks, t.world = rank, l.Ranks(), world
	t.memory, err = device.Allocate(t.d, func(a *device.Arena) {
		t.stages = cutStages(a, t.model, l.Teams[number], place, t.ranks)
	})
	t.stages.group = team
	return err
}

// Seed gives every rank the state of the one that is the source. All ranks call it.
// If it fails, only the source still has a state.
func (t *Trainer) Seed(source bool) error {
	// A sum in which all others give zeros is a broadcast. It goes through the gradient's
	// memory, so that a failure cannot harm the source.
	counters, carrier := t.stages.ledger.Columns(0, 2), t.model.Gradient()
	t.d.Zero(counters)
	if source {
		t.d.Write(counters, device.Raw([]float32{float32(t.step), t.btWeight})) // steps stay below 2²⁴
	}
	for _, vector := range t.model.Vectors() {
		if source {
			t.d.Copy(carrier, vector)
		} else {
			t.d.Zero(carrier)
		}
		if err := t.world.AllReduce(carrier); err != nil {
			return err
		}
		if !source {
			t.d.Copy(vector, carrier)
		}
	}
	values, err := t.sum(counters)
	if err != nil {
		return err
	}
	t.step, t.btWeight = int(values[0]), values[1]
	t.model.Refresh()
	return nil
}

// Gradient computes the step after the state's, and sums it over all ranks. It changes
// no state. Every rank gets the same metrics.
func (t *Trainer) Gradient(ctx context.Context, w Work) (Metrics, error) {
	s := t.model.Settings
	if w.Step != t.step+1 {
		return Metrics{}, fmt.Errorf("rank %d was given step %d, but its state is at step %d", t.rank, w.Step, t.step)
	}
	weight, err := t.weigh(ctx, w)
	if err != nil {
		return Metrics{}, err
	}
	t.d.Zero(t.model.Gradient())
	for b := range t.open(ctx, w) {
		b.Dropout = true
		t.stages.learn(ctx, b, 1/float32(max(w.Targets, 1)), weight/float32(s.MicroBatches()))
		if last := b.FirstRow+len(b.Rows) == w.FirstRow+len(w.Rows); !last {
			t.stages.streams.Backward(ctx, 0)
		}
	}
	if err := t.reduce(ctx, len(w.Rows) > 0); err != nil {
		return Metrics{}, err
	}
	m, err := t.settle(ctx, w, weight)
	if err != nil {
		return Metrics{}, err
	}
	if m.GradNorm, err = t.model.GradientNorm(); err == nil && !model.Finite(m.GradNorm) {
		err = &NotFinite{Step: w.Step}
	}
	m.LR = s.LearningRate(w.Step)
	t.pending, t.pendingWeight = m, weight
	return m, err
}

// reduce sums the gradient over all ranks, a stretch at a time. Meanwhile the team's last micro-batch,
// if it had one, goes on down from the fork.
//
// The team's collectives are over by then. So a rank never has those of two groups under way, which
// could deadlock, and teams with unequal shares of the step still meet in one order.
func (t *Trainer) reduce(ctx context.Context, descend bool) (err error) {
	defer t.d.Rejoin()
	own := t.stages.ledger.Columns(t.stages.ledger.Cols-t.ranks+t.rank, 1)
	for _, stretch := range t.stretches {
		if descend {
			t.stages.streams.Backward(ctx, stretch.Layer)
		}
		if err = cmp.Or(err, t.lost(ctx)); err != nil {
			break
		}
		t.d.Aside(func() {
			gradient := t.model.GradientOf(stretch)
			t.model.AddSquares(own, gradient) // once it is summed, a NaN no longer tells whose it was
			err = t.world.AllReduce(gradient)
		})
	}
	return err
}

// Apply takes the step that Gradient last computed.
func (t *Trainer) Apply() {
	t.step, t.btWeight = t.pending.Step, t.pendingWeight
	t.model.Update(t.step, t.pending.GradNorm)
}

// Gradients returns what Gradient last computed, before clipping, laid out as State.Values is.
func (t *Trainer) Gradients() ([]float32, error) { return device.Floats(t.d, t.model.Gradient()) }

// Evaluate takes the losses of up to a step's rows, without dropout. All ranks call it.
func (t *Trainer) Evaluate(ctx context.Context, w Work) (Metrics, error) {
	for b := range t.open(ctx, w) {
		t.stages.measure(ctx, b)
	}
	return t.settle(ctx, w, t.btWeight)
}

// weigh returns bt's weight in the loss, which the first step fixes.
func (t *Trainer) weigh(ctx context.Context, w Work) (float32, error) {
	s := t.model.Settings
	switch {
	case t.step > 0 || !s.Barlow():
		return t.btWeight, nil
	case s.BTScale == "absolute":
		return float32(s.BTLambda), nil
	}
	for b := range t.open(ctx, w) {
		t.stages.calibrate(ctx, b)
	}
	start, err := t.settle(ctx, w, 0)
	return float32(s.BTLambda * 20 / start.BT), err
}

// open clears the ledger, and yields the team's micro-batches until the step is lost.
func (t *Trainer) open(ctx context.Context, w Work) iter.Seq[model.Batch] {
	return func(yield func(model.Batch) bool) {
		t.d.Zero(t.stages.ledger)
		first := w.FirstRow
		for rows := range slices.Chunk(w.Rows, t.model.Settings.MicroBatch) {
			if t.lost(ctx) != nil || !yield(model.Batch{Rows: rows, Step: w.Step, FirstRow: first}) {
				return
			}
			first += len(rows)
		}
	}
}

// lost says why the step cannot end whole, if that is known yet.
func (t *Trainer) lost(ctx context.Context) error { return cmp.Or(t.stages.err, context.Cause(ctx)) }

// settle adds up all ranks' ledgers. A rank whose work fell short takes no part, so that no other
// rank can take the step for whole.
func (t *Trainer) settle(ctx context.Context, w Work, btWeight float32) (Metrics, error) {
	if err := t.lost(ctx); err != nil {
		return Metrics{}, err
	}
	if err := t.stages.group.Wait(); err != nil {
		return Metrics{}, err
	}
	ledger, err := t.sum(t.stages.ledger)
	if err != nil {
		return Metrics{}, err
	}
	tallies, squares := ledger[:len(ledger)-t.ranks], ledger[len(ledger)-t.ranks:]
	m, bad := t.model.Settings.Summarize(tallies, w.Targets, btWeight), &NotFinite{Step: w.Step}
	for rank, own := range squares {
		if !model.Finite(float64(own)) {
			bad.Ranks = append(bad.Ranks, rank)
		}
	}
	if len(bad.Ranks) > 0 || !model.Finite(m.Loss+m.Diversity) {
		return Metrics{}, bad
	}
	m.Step = w.Step
	return m, nil
}

// sum all-reduces a tensor, waits until every collective so far has ended whole, and reads it.
func (t *Trainer) sum(values device.Tensor) ([]float32, error) {
	if err := t.world.AllReduce(values); err != nil {
		return nil, err
	}
	if err := t.world.Wait(); err != nil {
		return nil, err
	}
	return device.Floats(t.d, values)
}
