package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/model"
	"golang.org/x/sync/errgroup"
)

// Options say what to evaluate, and where.
type Options struct {
	Devices   []device.Offer // each gets a copy of the model and a share of the rows
	Precision device.Type
	Base      *model.Pretrained
	Adapter   *model.Adapter // nil for the base model
	MaxLength int            // the window; 0 is the model's own
	// Progress hears how many rows are done, from any goroutine. It may be nil.
	Progress func(what string, done, total int64)
}

// Evaluator asks a model about rows. It loads the model when the first row needs it.
// Call one of its methods at a time.
type Evaluator struct {
	Options
	streams   int
	tokenizer *tokenizer.Tokenizer
	ends      []int32  // the tokens that end a reply
	leads     sync.Map // the tokens of each text that rows begin with

	engines []*infer.Engine
	mu      sync.Mutex
	load    []int // rows under way on each engine
}

// rowsInFlight keeps the next step of a GPU full of even the shortest rows.
const rowsInFlight = 1024

// New checks the options, and reads the tokenizer in the model's folder. Close the result.
func New(dir string, o Options) (*Evaluator, error) {
	var err error
	if o.MaxLength, err = Window(o.Base.Config, o.MaxLength); err != nil {
		return nil, err
	}
	e := &Evaluator{Options: o, streams: model.SettingsOf(o.Adapter).Streams, load: make([]int, len(o.Devices))}
	if e.tokenizer, err = tokenizer.Load(dir); err != nil {
		return nil, err
	}
	e.ends, err = infer.ReadEnds(dir, e.tokenizer.EOS())
	return e, err
}

// Window checks Options.MaxLength, and gives the window that it stands for.
func Window(c model.Config, maxLength int) (int, error) {
	if maxLength < 0 || maxLength > c.MaxPositions {
		return 0, fmt.Errorf("--max-length is %d: this model takes from 1 to %d", maxLength, c.MaxPositions)
	}
	return cmp.Or(maxLength, c.MaxPositions), nil
}

func (e *Evaluator) start() error {
	if e.engines != nil {
		return nil
	}
	e.engines = make([]*infer.Engine, len(e.Devices))
	var starting errgroup.Group
	for i, offer := range e.Devices {
		starting.Go(func() (err error) {
			e.engines[i], err = infer.Start(offer, e.Base, []*model.Adapter{e.Adapter}, infer.Options{Precision: e.Precision, Window: e.MaxLength})
			return err
		})
	}
	err := starting.Wait()
	if errors.Is(err, infer.ErrNoRoom) {
		err = fmt.Errorf("%w (--max-length sets the window)", err)
	}
	if err != nil {
		e.Close()
	}
	return err
}

// Close releases the devices.
func (e *Evaluator) Close() {
	for _, engine := range e.engines {
		if engine != nil {
			engine.Close()
		}
	}
	e.engines = nil
}

// chore is some rows of one task.
type chore struct {
	name   string
	rows   []int
	do     func(ctx context.Context, engine *infer.Engine, row int) error
	finish func() error // after the last row, unless it is nil
}

// spread does the chores in order, but starts on the next while the last replies of one are
// still being written, since those alone would leave the devices nearly idle.
func (e *Evaluator) spread(ctx context.Context, chores []chore) error {
	var done, total atomic.Int64
	for _, c := range chores {
		total.Add(int64(len(c.rows)))
	}
	if total.Load() == 0 {
		return nil
	}
	if err := e.start(); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(rowsInFlight * len(e.engines))
	for _, c := range chores {
		var doneHere atomic.Int64
		for _, row := range c.rows {
			if ctx.Err() != nil {
				return cmp.Or(group.Wait(), context.Cause(ctx))
			}
			group.Go(func() error {
				if err := e.onIdlest(func(engine *infer.Engine) error { return c.do(ctx, engine, row) }); err != nil {
					return fmt.Errorf("%s, row %d: %w", c.name, row+1, err)
				}
				if e.Progress != nil {
					e.Progress("evaluating", done.Add(1), total.Load())
				}
				if doneHere.Add(1) == int64(len(c.rows)) && c.finish != nil {
					return c.finish()
				}
				return nil
			})
		}
	}
	return group.Wait()
}

func (e *Evaluator) onIdlest(use func(*infer.Engine) error) error {
	e.mu.Lock()
	i := slices.Index(e.load, slices.Min(e.load))
	e.load[i]++
	e.mu.Unlock()
	err := use(e.engines[i])
	e.mu.Lock()
	e.load[i]--
	e.mu.Unlock()
	return err
}

// upTo lists the rows from 0 to n − 1.
func upTo(n int) []int {
	rows := make([]int, n)
	for i := range rows {
		rows[i] = i
	}
	return rows
}
