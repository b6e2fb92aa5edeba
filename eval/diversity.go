package eval

import (
	"context"
	"errors"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/packed"
)

// ErrOneStream is the answer to a question about the streams of a model that has only one.
var ErrOneStream = errors.New("this needs several streams: pass --adapter with one that was trained with --streams 2 or more")

// tallied asks about a row of a task, and adds its states to a tally as that tally's row at.
func (a *asker) tallied(t *task.Task, row int, into *tally, at int) (results.Sample, error) {
	w := into.watch(at, a.width())
	a.states = w.see
	sample, err := a.sample(t, row)
	if err == nil {
		into.add(w)
	}
	return sample, err
}

func (e *Evaluator) width() int { return e.streams * e.Base.Config.Hidden }

// TaskDiversity gives each task's D, as Run records it.
func (e *Evaluator) TaskDiversity(ctx context.Context, tasks []*task.Task) ([]Diversity, error) {
	if e.streams == 1 {
		return nil, ErrOneStream
	} else if err := Fits(tasks, e.MaxLength); err != nil {
		return nil, err
	}
	found, chores := make([]Diversity, len(tasks)), make([]chore, len(tasks))
	for i, t := range tasks {
		states := newTally(len(t.Items))
		chores[i] = chore{
			name: t.Name, rows: upTo(len(t.Items)),
			do: func(ctx context.Context, engine *infer.Engine, row int) error {
				_, err := (&asker{Evaluator: e, ctx: ctx, engine: engine}).tallied(t, row, states, row)
				return err
			},
			finish: func() error { found[i] = states.finish(e.streams); return nil },
		}
	}
	return found, e.spread(ctx, chores)
}

// TextDiversity gives D over at least one row of training's, which is read as training reads it.
func (e *Evaluator) TextDiversity(ctx context.Context, rows []packed.Row) (Diversity, error) {
	if e.streams == 1 {
		return Diversity{}, ErrOneStream
	}
	states := newTally(len(rows))
	do := func(ctx context.Context, engine *infer.Engine, row int) error {
		w := states.watch(row, e.width())
		for _, document := range documents(rows[row]) {
			if _, err := engine.Run(ctx, infer.Request{Prompt: document, States: w.see}); err != nil {
				return err
			}
		}
		states.add(w)
		return nil
	}
	if err := e.spread(ctx, []chore{{name: "the text", rows: upTo(len(rows)), do: do}}); err != nil {
		return Diversity{}, err
	}
	return states.finish(e.streams), nil
}

// documents cuts a row's inputs where each document opens.
func documents(row packed.Row) (all [][]int32) {
	for i, token := range row[:len(row)-1] {
		if i == 0 || token&packed.Opens != 0 {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], token.ID())
	}
	return all
}
