package eval

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/infer"
)

// Corruption is the design of the corruption experiment.
type Corruption struct {
	Share   float64 // of positions at which one stream's final state is replaced by another's
	Seed    int64   // draws the rows; the trials' seeds count up from it
	Trials  int
	Samples int // in each trial, if the task has enough rows for no two trials to share one
}

// Check refuses a design that cannot be analysed.
func (c Corruption) Check() error {
	switch {
	case !(c.Share >= 0 && c.Share <= 1):
		return fmt.Errorf("--share is %v: use a number from 0 to 1", c.Share)
	case c.Trials < 1:
		return fmt.Errorf("--seeds is %d: use 1 or more", c.Trials)
	case c.Samples < 2:
		return fmt.Errorf("--samples is %d: a t-test needs 2 or more", c.Samples)
	}
	return nil
}

// SamplesOf is how many rows of a task each trial gets.
func (c Corruption) SamplesOf(t *task.Task) int { return min(c.Samples, len(t.Items)/c.Trials) }

// Corrupt scores each trial's rows twice, clean and corrupted.
func (e *Evaluator) Corrupt(ctx context.Context, tasks []*task.Task, c Corruption) ([]results.CorruptedTask, error) {
	if e.streams == 1 {
		return nil, ErrOneStream
	} else if err := cmp.Or(c.Check(), Fits(tasks, e.MaxLength)); err != nil {
		return nil, err
	}
	found := make([]results.CorruptedTask, len(tasks))
	var chores []chore
	for i, t := range tasks {
		n := c.SamplesOf(t)
		if n < 2 {
			return nil, fmt.Errorf("task %s has %d rows, and each of %d seeds needs 2 of its own: lower --seeds", t.Name, len(t.Items), c.Trials)
		}
		order := rand.New(rand.NewPCG(uint64(c.Seed), 0)).Perm(len(t.Items))
		found[i] = results.CorruptedTask{Name: t.Name, Trials: make([]results.Trial, c.Trials)}
		for k := range found[i].Trials {
			trial, rows := &found[i].Trials[k], order[k*n:][:n]
			*trial = results.Trial{Seed: c.Seed + int64(k), Clean: make([]float64, n), Corrupted: make([]float64, n)}
			chores = append(chores,
				e.arm(t, rows, trial.Seed, 0, trial.Clean, &trial.CleanD),
				e.arm(t, rows, trial.Seed, c.Share, trial.Corrupted, &trial.CorruptedD))
		}
	}
	return found, e.spread(ctx, chores)
}

// arm is one half of a trial. It fills in the rows' scores and their D.
func (e *Evaluator) arm(t *task.Task, rows []int, seed int64, share float64, scores []float64, d *float64) chore {
	states, place := newTally(len(rows)), map[int]int{}
	for i, row := range rows {
		place[row] = i
	}
	return chore{
		name: t.Name, rows: rows,
		do: func(ctx context.Context, engine *infer.Engine, row int) error {
			a := &asker{Evaluator: e, ctx: ctx, engine: engine, corrupt: corrupter(seed, row, share, e.streams)}
			sample, err := a.tallied(t, row, states, place[row])
			scores[place[row]] = sample.Score
			return err
		},
		finish: func() error { *d = states.finish(e.streams).D; return nil },
	}
}

// corrupter draws for each position afresh, so that neither batching nor the cache changes what is hit.
func corrupter(seed int64, row int, share float64, streams int) func(int) (stream, by int, replace bool) {
	source := &rand.PCG{}
	random := rand.New(source)
	return func(position int) (stream, by int, replace bool) {
		source.Seed(uint64(seed), uint64(row)<<32|uint64(position))
		stream = random.IntN(streams)
		return stream, (stream + 1 + random.IntN(streams-1)) % streams, random.Float64() < share
	}
}
