package eval

import (
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/infer"
)

// Setup describes the model for a folder of results. The caller adds its names, the seed and the limit.
func (e *Evaluator) Setup() (results.Setup, error) {
	setup := results.Setup{Config: e.Base.Config, Precision: e.Precision.String(), MaxLength: e.MaxLength}
	var err error
	if setup.Weights, err = e.Base.Fingerprint(); err != nil || e.Adapter == nil {
		return setup, err
	}
	sum := sha256.New()
	sum.Write(device.Raw(e.Adapter.Values))
	err = json.NewEncoder(sum).Encode(e.Adapter.Settings)
	setup.Settings, setup.Weights = &e.Adapter.Settings, fmt.Sprintf("%s+%x", setup.Weights, sum.Sum(nil)[:16])
	return setup, err
}

// Run evaluates whatever a folder of results lacks of some tasks, and gives their scores. If it
// is interrupted, the same call goes on from there.
func (e *Evaluator) Run(ctx context.Context, out *results.Writer, tasks []*task.Task) (scores []results.Task, err error) {
	if err := Fits(tasks, e.MaxLength); err != nil {
		return nil, err
	}
	scores = make([]results.Task, len(tasks))
	var chores []chore
	var finishing sync.Mutex // all tasks write to results.json
	for i, t := range tasks {
		r, failure := e.resume(out, t)
		if failure != nil {
			return nil, failure
		}
		defer func() { err = errors.Join(err, r.close()) }()
		finish := func() (err error) {
			finishing.Lock()
			defer finishing.Unlock()
			scores[i], err = r.finish()
			return err
		}
		if earlier, finished := r.log.Finished(); finished {
			scores[i] = earlier
		} else if rows := r.missing(); len(rows) > 0 {
			chores = append(chores, chore{t.Name, rows, r.do, finish})
		} else if err := finish(); err != nil {
			return nil, err
		}
	}
	return scores, e.spread(ctx, chores)
}

// record is one task on its way into a folder of results. The samples are written as they come,
// and the tally now and then, so a killed run may have to read some recorded rows again for D.
type record struct {
	*Evaluator
	task *task.Task
	log  *results.Log

	tally *tally // nil with one stream, and once the task is finished
	path  string // of the tally
	head  tallyHead
	saved time.Time
}

// tallyHead precedes a tally in its file.
type tallyHead struct {
	Version int
	Rows    string // as in results.Spec
}

const (
	tallyVersion = 1
	saveEvery    = time.Minute
)

func (e *Evaluator) resume(out *results.Writer, t *task.Task) (*record, error) {
	spec := t.Spec()
	log, err := out.Begin(spec)
	if err != nil {
		return nil, err
	}
	r := &record{
		Evaluator: e, task: t, log: log,
		path: filepath.Join(out.Run.Dir, "samples", t.Name+".diversity"), head: tallyHead{tallyVersion, spec.Rows}, saved: time.Now(),
	}
	if _, finished := log.Finished(); !finished && e.streams > 1 {
		if r.tally, err = r.readTally(); err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	return r, nil
}

// readTally starts afresh unless the file is whole and of these rows, which costs only time.
func (r *record) readTally() (*tally, error) {
	file, err := os.Open(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return newTally(len(r.task.Items)), nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	head, saved, decoder := tallyHead{}, &tally{}, gob.NewDecoder(file)
	if err = decoder.Decode(&head); head.Version > tallyVersion {
		return nil, fmt.Errorf("%s has format version %d, and this ndl reads up to %d: upgrade ndl", r.path, head.Version, tallyVersion)
	}
	if err != nil || head != r.head || decoder.Decode(saved) != nil || len(saved.Done) != len(r.task.Items) || len(saved.Sums.Sum) != r.width() {
		return newTally(len(r.task.Items)), nil
	}
	return saved, nil
}

// saveTally writes the tally, unless that was done lately.
func (r *record) saveTally(lately time.Duration) error {
	r.tally.mu.Lock()
	defer r.tally.mu.Unlock()
	if time.Since(r.saved) < lately || r.tally.Sums.Tokens == 0 {
		return nil
	}
	file, err := renameio.NewPendingFile(r.path, renameio.WithTempDir(filepath.Dir(r.path)), renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer file.Cleanup()
	encoder := gob.NewEncoder(file)
	if err := errors.Join(encoder.Encode(r.head), encoder.Encode(r.tally)); err != nil {
		return err
	}
	r.saved = time.Now()
	return file.CloseAtomicallyReplace()
}

func (r *record) untallied(row int) bool { return r.tally != nil && !r.tally.Done[row] }

func (r *record) missing() []int {
	return slices.DeleteFunc(upTo(len(r.task.Items)), func(row int) bool { return r.log.Has(row) && !r.untallied(row) })
}

func (r *record) do(ctx context.Context, engine *infer.Engine, row int) (err error) {
	a, sample := &asker{Evaluator: r.Evaluator, ctx: ctx, engine: engine}, results.Sample{}
	if !r.untallied(row) {
		sample, err = a.sample(r.task, row)
	} else if sample, err = a.tallied(r.task, row, r.tally, row); err == nil {
		err = r.saveTally(saveEvery)
	}
	if err != nil || r.log.Has(row) {
		return err
	}
	return r.log.Append(sample)
}

func (r *record) finish() (results.Task, error) {
	var d Diversity
	if r.tally != nil {
		d, r.tally = r.tally.finish(r.streams), nil
	}
	scores, err := r.log.Finish(d.D)
	if err != nil {
		return scores, err
	}
	return scores, os.RemoveAll(r.path)
}

func (r *record) close() error {
	if r.tally == nil {
		return r.log.Close()
	}
	return errors.Join(r.saveTally(0), r.log.Close())
}
