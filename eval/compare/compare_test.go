package compare_test

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/results/resultstest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sweep is standard at ranks 32, 64 and 128, and parscale and nd-lora at P = 2, 4 and 8.
func sweep(dir string, n int) []*results.Run {
	must(0, resultstest.Sweep(dir, n))
	return must(results.Find(dir))
}

func ExampleRuns() {
	dir := must(os.MkdirTemp("", "sweep"))
	defer os.RemoveAll(dir)
	run := must(compare.Runs(sweep(dir, 100), "")).Runs[7]
	change := run.Changes["traps"]
	fmt.Printf("%s against %s: %+.2f, p = %.4f\n", run.Name, run.Baseline, change.Value, change.P)
	// Output: nd-lora-4 against standard-64: +0.16, p = 0.0001
}

func baselines(c *compare.Comparison) string {
	var names []string
	for _, run := range c.Runs {
		names = append(names, run.Baseline)
	}
	return strings.ReplaceAll(strings.Join(names, ","), "standard", "s")
}

func TestBaselines(t *testing.T) {
	runs := sweep(t.TempDir(), 20)
	for want, c := range map[string]*compare.Comparison{
		",s-32,s-32,s-32,s-64,s-128,s-32,s-64,s-128": must(compare.Runs(runs, "")),
		",nd-lora-2,nd-lora-2":                       must(compare.Runs(runs[6:], "")),
		"s-64,,s-64,s-64":                            must(compare.Runs(runs[:4], "standard-64")),
	} {
		if got := baselines(c); got != want {
			t.Errorf("the baselines are %s, want %s", got, want)
		}
	}
}

func TestChanges(t *testing.T) {
	c := must(compare.Runs(sweep(t.TempDir(), 100), ""))
	base, run := c.Runs[1], c.Runs[7]
	var ps []float64
	for _, task := range c.Tasks {
		change, before := run.Changes[task.Name], base.Tasks[task.Name].Score.Value
		want := run.Tasks[task.Name].Score.Value - before
		if math.Abs(change.Value-want) > 1e-12 || math.Abs(*change.Relative-want/before) > 1e-12 {
			t.Errorf("%s changes by %+v, want %v", task.Name, change, want)
		}
		if (change.Test == "bootstrap") != (task.Name == "text") {
			t.Errorf("%s is tested by %s", task.Name, change.Test)
		}
		ps = append(ps, change.P)
	}
	if surest := run.Changes[c.Tasks[slices.Index(ps, slices.Min(ps))].Name]; surest.Holm != 3*surest.P {
		t.Errorf("of three tests, the surest is %+v", surest)
	}
	if *run.MeanRelative != *run.Changes["traps"].Relative || base.MeanDiversity != nil {
		t.Errorf("the means are %v and %v", *run.MeanRelative, base.MeanDiversity)
	}
	for i, want := range []string{"nd-lora-4", "standard-32", "standard-32"} {
		if got := c.Best(c.Tasks[i]).Name; got != want {
			t.Errorf("the best on %s is %s, want %s", c.Tasks[i].Name, got, want)
		}
	}
}

func TestUnfinishedRunIsNamed(t *testing.T) {
	runs := sweep(t.TempDir(), 20)
	delete(runs[0].Tasks, "traps")
	c := must(compare.Runs(runs, ""))
	if want := []string{"standard-32 has only 2 of the 3 tasks."}; !slices.Equal(c.Warnings, want) || len(c.Averaged) > 0 {
		t.Errorf("the warnings are %q, and %q are averaged", c.Warnings, c.Averaged)
	}
}

func TestFitRecoversTheTruth(t *testing.T) {
	fit := must(compare.Fit(sweep(t.TempDir(), 1000), nil))
	got := []float64{fit.Bound.C, fit.Bound.SNR, fit.Bound.R2, fit.Growth.Rho0, fit.Growth.Beta, fit.Growth.Gamma}
	b, g := resultstest.Bound, resultstest.Growth
	// Scores are rounded to a row in 1,000.
	for i, want := range []float64{b.C, b.SNR, 1, g.Rho0, g.Beta, g.Gamma} {
		if math.Abs(got[i]/want-1) > 0.02 {
			t.Errorf("value %d is %v, want %v", i, got[i], want)
		}
	}
	if trend := fit.Trends[0]; fit.Series[0] != "nd-lora-2" || trend.N != 6 || trend.Slope >= 0 {
		t.Errorf("the series is %q and the trend %+v", fit.Series, trend)
	}
}

func TestRoute(t *testing.T) {
	r := must(compare.Route(sweep(t.TempDir(), 200), 1))
	if want := []string{"standard-32", "nd-lora-2", "nd-lora-4", "nd-lora-8"}; !slices.Equal(r.Runs, want) {
		t.Errorf("it chooses among %q", r.Runs)
	}
	if len(r.Tasks) != 2 || r.Mean.Refit != r.Mean.Oracle || r.Mean.Fixed >= r.Mean.Refit {
		t.Errorf("the result is %+v", r.Result)
	}
}

func TestRefusals(t *testing.T) {
	changed := func(change func(*results.Task)) error {
		runs := sweep(t.TempDir(), 20)
		task := runs[4].Tasks["facts"]
		change(&task)
		runs[4].Tasks["facts"] = task
		_, err := compare.Runs(runs, "")
		return err
	}
	only := func(_ any, err error) error { return err }
	runs := sweep(t.TempDir(), 20)
	for cause, err := range map[string]error{
		"parscale-4 cannot be compared with standard-32 on facts: the number of shots is 0, not 8": changed(func(t *results.Task) { t.Shots = 0 }),

		"the number of rows is 5, not 20":   changed(func(t *results.Task) { t.N = 5 }),
		"the rows, the prompt or the shots": changed(func(t *results.Task) { t.Rows = "other" }),
		"did you mean nd-lora-4":            only(compare.Runs(runs, "ndlora-4")),
		"no task is finished in empty":      only(compare.Runs([]*results.Run{{Name: "empty"}}, "")),
		"at least 3 models":                 only(compare.Fit(runs[:4], nil)),
		"use some of [traps, facts]":        only(compare.Fit(runs, []string{"text"})),
		"has P = [1 2]":                     only(compare.Route(runs[:4], 1)),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	if fit := must(compare.Fit(runs[:5], nil)); fit.Growth != nil || len(fit.Trends) > 0 || len(fit.Refused) != 2 {
		t.Errorf("two values of P give %+v", fit)
	}
}
