package results_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/model"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

func Example() {
	dir := must(os.MkdirTemp("", "results"))
	defer os.RemoveAll(dir)
	w := must(results.Create(dir, results.Setup{Model: "tiny"}))
	defer w.Close()
	log := must(w.Begin(results.Spec{Name: "quiz", Metric: "acc", N: 4}))
	defer log.Close()
	for row, score := range []float64{1, 1, 0, 1} {
		if !log.Has(row) {
			must(0, log.Append(results.Sample{Index: row, Score: score}))
		}
	}
	score := must(log.Finish(0)).Score
	fmt.Printf("%.2f, from %.2f to %.2f\n", score.Value, score.Interval.Low, score.Interval.High)
	// Output: 0.75, from 0.30 to 0.95
}

var (
	setup = results.Setup{
		Weights: "w", Limit: 3,
		Config:   model.Config{Layers: 1, Hidden: 8, Heads: 1, KVHeads: 1, HeadDim: 8},
		Settings: &model.Settings{Streams: 2, Rank: 1, Targets: []string{"q_proj"}},
	}
	quiz    = results.Spec{Name: "quiz", Metric: "acc", N: 3, Shots: 2, Rows: "r"}
	samples = []results.Sample{
		{Index: 0, Score: 1, Reply: "<b>\n", Disagreement: new(0.1), Probability: new(0.2), Extra: map[string]float64{"read": 1}},
		{Index: 1, Score: 0, Truncated: true, Disagreement: new(0.3), Probability: new(0.9), Extra: map[string]float64{"read": 0}},
		{Index: 2, Score: 1, Disagreement: new(0.2), Probability: new(0.95)},
	}
)

// evaluate records the samples that the folder lacks, last first, and returns how many that was.
func evaluate(t *testing.T, dir string) (added int) {
	w := must(results.Create(dir, setup))
	defer w.Close()
	log := must(w.Begin(quiz))
	defer log.Close()
	if _, done := log.Finished(); done {
		return 0
	}
	for _, s := range slices.Backward(samples) {
		if !log.Has(s.Index) {
			check(t, log.Append(s))
			added++
		}
	}
	must(log.Finish(0.4))
	return added
}

func TestResumesFromAnyByte(t *testing.T) {
	dir := t.TempDir()
	evaluate(t, dir)
	path := filepath.Join(dir, "samples", "quiz.jsonl")
	whole := must(os.ReadFile(path))
	for cut := len(whole); cut >= 0; cut -= 17 {
		check(t, os.WriteFile(path, whole[:cut], 0o644))
		kept := max(0, strings.Count(string(whole[:cut]), "\n")-1)
		if _, err := must(results.Load(dir)).Samples("quiz"); kept < 3 {
			refused(t, err, fmt.Sprintf("holds %d of 3 samples", kept))
		}
		if added := evaluate(t, dir); added != 3-kept {
			t.Errorf("cut at %d, with %d samples left, %d were added", cut, kept, added)
		}
		if got := must(must(results.Load(dir)).Samples("quiz")); !reflect.DeepEqual(got, samples) {
			t.Fatalf("cut at %d: the samples are %+v", cut, got)
		}
	}
}

func TestSummary(t *testing.T) {
	dir := t.TempDir()
	evaluate(t, dir)
	run := must(results.Load(dir))
	task := run.Tasks["quiz"]
	extra := map[string]float64{"read": 0.5, results.DisagreementAUROC: 1, results.ProbabilityAUROC: 0.5}
	if task.Score.Value != 2.0/3 || task.Truncated != 1 || *task.Diversity != 0.4 || !reflect.DeepEqual(task.Extra, extra) {
		t.Errorf("the task is %+v", task)
	}
	// Two LoRA pairs of 8 + 8, and an aggregator of 8·16 + 8 + 2·8 + 2.
	if run.Trainable != 32+154 {
		t.Errorf("%d values are trainable", run.Trainable)
	}
}

func TestWeightedScore(t *testing.T) {
	w := must(results.Create(t.TempDir(), results.Setup{}))
	defer w.Close()
	log := must(w.Begin(results.Spec{Name: "text", Metric: results.BitsPerByte, N: 2}))
	defer log.Close()
	check(t, log.Append(results.Sample{Score: 1, Weight: 30}, results.Sample{Index: 1, Score: 2, Weight: 10}))
	if task := must(log.Finish(0)); task.Score.Value != 1.25 || task.Diversity != nil {
		t.Errorf("the task is %+v", task)
	}
}

func TestNothingIsMixedOrOverwritten(t *testing.T) {
	dir := t.TempDir()
	evaluate(t, dir)
	other := setup
	other.Limit, other.Weights = 5, "v"
	_, err := results.Create(dir, other)
	refused(t, err, "the model or the adapter differs; --limit is 3, not 5")

	w := must(results.Create(dir, setup))
	_, err = results.Create(dir, setup)
	refused(t, err, "another evaluation is writing")
	for cause, change := range map[string]func(*results.Spec){
		"shots is 2, not 0":  func(s *results.Spec) { s.Shots = 0 },
		"the rows":           func(s *results.Spec) { s.Rows = "s" },
		"cannot name a task": func(s *results.Spec) { s.Name = "../quiz" },
		"has no rows":        func(s *results.Spec) { s.N = 0 },
	} {
		spec := quiz
		change(&spec)
		_, err = w.Begin(spec)
		refused(t, err, cause)
	}
	log := must(w.Begin(quiz))
	refused(t, log.Append(samples[0]), "repeated")
	refused(t, log.Append(results.Sample{Score: math.NaN()}), "NaN")
	check(t, log.Close())
	check(t, w.Close())

	path := filepath.Join(dir, "results.json")
	for cause, text := range map[string]string{"upgrade ndl": `{"format_version": 2, "tasks": 1}`, "not written by ndl": `{}`} {
		check(t, os.WriteFile(path, []byte(text), 0o644))
		_, err = results.Create(dir, setup)
		refused(t, err, cause)
	}
	check(t, os.Remove(path))
	_, err = results.Create(dir, setup)
	refused(t, err, "has samples but no results.json")
}

func TestFindNamesAndOrders(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{"z/eval", "one/a/eval", "two/a", "b", "b/eval"} {
		evaluate(t, filepath.Join(root, dir))
	}
	var names []string
	for _, run := range must(results.Find(filepath.Join(root, "two"), root)) {
		names = append(names, run.Name)
	}
	if want := []string{"two/a", "z", "one/a", "b", "eval"}; !slices.Equal(names, want) {
		t.Errorf("the runs are %q, want %q", names, want)
	}
	_, err := results.Find(t.TempDir())
	refused(t, err, "holds no results.json")
}

func TestCorruption(t *testing.T) {
	dir := t.TempDir()
	c := &results.Corruption{Tasks: []results.CorruptedTask{{Name: "quiz", Trials: []results.Trial{
		{Clean: []float64{1, 1, 1, 0}, Corrupted: []float64{0, 0, 1, 0}, CleanD: 0.25, CorruptedD: 0.5},
		{Clean: []float64{1, 0, 1, 1}, Corrupted: []float64{1, 0, 0, 1}, CleanD: 0.25, CorruptedD: 0.25},
	}}}}
	check(t, c.Save(dir))
	refused(t, c.Save(dir), "already holds")
	e := must(must(results.FindCorruptions(dir))[0].Effects())[0]
	// From SciPy's sem, ttest_ind, ttest_rel and combine_pvalues.
	got, want := []float64{e.DeltaD, e.DeltaScore, e.StandardError, e.CohensD, e.P}, []float64{0.125, -0.375, 0.182981264, -0.763762616, 0.258909418}
	if e.N != 8 || !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-8 }) {
		t.Errorf("the effect is %+v", e)
	}
	c.Tasks[0].Trials[0].Clean = nil
	_, err := c.Effects()
	refused(t, err, "at least 2 pairs")
}
