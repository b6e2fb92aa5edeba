package eval_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/eval"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
	"github.com/tidwall/gjson"
	"gonum.org/v1/gonum/floats"
)

const tinyModel = "../testdata/models/tiny-llama"

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func capitals() (tasks []*task.Task) {
	for _, d := range must(task.Select([]string{"testdata/capitals.yaml"})) {
		tasks = append(tasks, must(d.Load(context.Background(), task.Options{})))
	}
	return tasks
}

func Example() {
	base := must(model.Open(tinyModel))
	defer base.Close()
	e := must(eval.New(tinyModel, eval.Options{Devices: []device.Offer{cpu.Offer()}, Precision: device.F32, Base: base}))
	defer e.Close()
	dir := must(os.MkdirTemp("", "results"))
	defer os.RemoveAll(dir)
	out := must(results.Create(dir, must(e.Setup())))
	defer out.Close()

	for _, t := range must(e.Run(context.Background(), out, capitals())) {
		fmt.Printf("%s: %s %.2f on %d rows\n", t.Name, t.Metric, t.Score.Value, t.N)
	}
	// Output:
	// capitals: em 0.00 on 12 rows
	// capitals_choice: acc 0.67 on 12 rows
	// capitals_text: bits_per_byte 3.91 on 12 rows
}

// evaluator has several streams, unless change says otherwise.
func evaluator(t *testing.T, change func(*eval.Options)) *eval.Evaluator {
	o := eval.Options{
		Devices: []device.Offer{cpu.Offer()}, Precision: device.F32, MaxLength: 256,
		Base:    must(model.Open(tinyModel)),
		Adapter: golden.Open(t, "all-targets", device.F32).First(t),
	}
	t.Cleanup(o.Base.Close)
	if change != nil {
		change(&o)
	}
	e := must(eval.New(tinyModel, o))
	t.Cleanup(e.Close)
	return e
}

func run(ctx context.Context, e *eval.Evaluator, dir string, tasks []*task.Task) ([]results.Task, error) {
	out := must(results.Create(dir, must(e.Setup())))
	defer out.Close()
	return e.Run(ctx, out, tasks)
}

func samples(dir, name string) []results.Sample { return must(must(results.Load(dir)).Samples(name)) }

func checkSame(t *testing.T, got, want []results.Task) {
	t.Helper()
	for i, w := range want {
		if g := got[i]; g.Spec != w.Spec || math.Abs(g.Score.Value-w.Score.Value) > 1e-5 || math.Abs(*g.Diversity-*w.Diversity) > 1e-5 {
			t.Errorf("%s: score %v and D %v, want %v and %v", w.Name, g.Score.Value, *g.Diversity, w.Score.Value, *w.Diversity)
		}
	}
}

// counting is a device that reports the tokens that it is given.
type counting struct {
	device.Device
	count func(tokens int)
}

func (c counting) Arrange(pieces []device.Piece) device.Tokens {
	tokens := c.Device.Arrange(pieces)
	c.count(tokens.Len())
	return tokens
}

func counted(t *testing.T, count func(tokens int)) *eval.Evaluator {
	return evaluator(t, func(o *eval.Options) {
		o.Devices[0].Open = func(precision device.Type) (device.Device, error) {
			d, err := cpu.Open(precision)
			return counting{d, count}, err
		}
	})
}

func TestDevicesAndInterruptionsChangeNothing(t *testing.T) {
	all := 0
	calm := must(run(t.Context(), counted(t, func(n int) { all += n }), t.TempDir(), capitals()))

	t.Run("two devices", func(t *testing.T) {
		two := evaluator(t, func(o *eval.Options) { o.Devices = append(o.Devices, cpu.Offer()) })
		checkSame(t, must(run(t.Context(), two, t.TempDir(), capitals())), calm)
		for i, d := range must(two.TaskDiversity(t.Context(), capitals())) {
			if math.Abs(d.D-*calm[i].Diversity) > 1e-5 {
				t.Errorf("D alone is %v, and with the scores %v", d.D, *calm[i].Diversity)
			}
		}
	})
	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprint("killed ", killed), func(t *testing.T) {
			dir := t.TempDir()
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			read := 0
			e := counted(t, func(n int) {
				if read += n; read > all/2 {
					interrupt()
				}
			})
			if _, err := run(ctx, e, dir, capitals()); !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
			read = 0
			for _, tally := range must(filepath.Glob(filepath.Join(dir, "samples", "*.diversity"))) {
				if killed { // such a run has not saved it, or not all of it
					os.Truncate(tally, 100)
				}
			}
			checkSame(t, must(run(t.Context(), e, dir, capitals())), calm)
			if !killed && read >= all {
				t.Errorf("%d of %d tokens were read after resuming", read, all)
			}
			noDevice := evaluator(t, func(o *eval.Options) { o.Devices[0].Memory = 0 })
			checkSame(t, must(run(t.Context(), noDevice, dir, capitals())), calm)
		})
	}
}

func TestLongPromptsAreCutFromTheLeftAndCounted(t *testing.T) {
	tasks := capitals()[:2]
	for _, loaded := range tasks {
		for i, opening := range []string{"One beginning. ", "Quite another. "} {
			loaded.Items[i] = loaded.Items[2]
			loaded.Items[i].Lead = opening + strings.Repeat("light and colour ", 100)
		}
	}
	dir := t.TempDir()
	for _, scores := range must(run(t.Context(), evaluator(t, func(o *eval.Options) { o.Adapter, o.MaxLength = nil, 100 }), dir, tasks)) {
		s := samples(dir, scores.Name)
		if scores.Truncated != 2 || !s[0].Truncated || s[0].Reply != s[1].Reply || !floats.EqualApprox(s[0].LogLikelihoods, s[1].LogLikelihoods, 1e-5) {
			t.Errorf("%s: %d were cut, and gave %+v and %+v", scores.Name, scores.Truncated, s[0], s[1])
		}
	}
	if _, err := run(t.Context(), evaluator(t, func(o *eval.Options) { o.MaxLength = 8 }), t.TempDir(), tasks); err == nil || !strings.Contains(err.Error(), "raise --max-length") {
		t.Errorf("a window that the reply fills: %v", err)
	}
}

func TestCorruption(t *testing.T) {
	e, text := evaluator(t, nil), capitals()[2:]
	var clean []float64
	for _, trial := range must(e.Corrupt(t.Context(), text, eval.Corruption{Share: 0, Trials: 2, Samples: 100}))[0].Trials {
		if clean = append(clean, trial.Clean...); !floats.EqualApprox(trial.Clean, trial.Corrupted, 1e-5) || math.Abs(trial.CleanD-trial.CorruptedD) > 1e-5 {
			t.Errorf("no corruption has an effect: %+v", trial)
		}
	}
	if slices.Sort(clean); len(slices.Compact(clean)) != len(text[0].Items) {
		t.Errorf("the trials do not share out the rows: %v", clean)
	}
	for _, trial := range must(e.Corrupt(t.Context(), text, eval.Corruption{Share: 0.5, Trials: 2, Samples: 3}))[0].Trials {
		if len(trial.Clean) != 3 || floats.EqualApprox(trial.Clean, trial.Corrupted, 1e-6) || trial.CorruptedD <= trial.CleanD {
			t.Errorf("corruption has no effect: %+v", trial)
		}
	}
}

func TestTextDiversityIsThatOfTraining(t *testing.T) {
	c := golden.Open(t, "all-targets", device.F32) // a step is one micro-batch
	want := gjson.GetBytes(must(os.ReadFile(c.File("metrics.jsonl"))), "diversity").Num
	if got := must(evaluator(t, nil).TextDiversity(t.Context(), c.Rows(t)[:c.Settings.Batch])); math.Abs(got.D/want-1) > 1e-5 {
		t.Errorf("D is %v, and %v in the first step of training", got.D, want)
	}
}
