package stats_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/ndlora/ndl/eval/stats"
	"github.com/ndlora/ndl/internal/fixture"
)

func Example() {
	before := []float64{0, 0, 0, 0, 0, 0, 0, 1, 1, 0}
	after := []float64{1, 1, 1, 1, 1, 1, 1, 1, 1, 0}
	d := stats.Compare(before, after, nil)
	fmt.Printf("%+.1f by %s, p = %.4f\n", d.Value, d.Test, d.P)
	// Output: +0.7 by mcnemar, p = 0.0156
}

func TestMatchesRecordedPeers(t *testing.T) {
	cases, err := os.ReadFile("testdata/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	checkCases(t, cases)
}

func TestMatchesInstalledPeers(t *testing.T) {
	cases, err := exec.Command(fixture.Python(t), "testdata/scipy_cases.py").Output()
	if err != nil {
		t.Fatal(err)
	}
	checkCases(t, cases)
}

func above(values []float64, threshold float64) (scores []float64, flags []bool) {
	scores, flags = make([]float64, len(values)), make([]bool, len(values))
	for i, v := range values {
		if v > threshold {
			scores[i], flags[i] = 1, true
		}
	}
	return scores, flags
}

func checkCases(t *testing.T, cases []byte) {
	for line := range bytes.Lines(cases) {
		var c struct {
			Before, After, Weights, Ps []float64
			Want                       map[string][]float64
		}
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		rightBefore, positive := above(c.Before, 0.5)
		rightAfter, _ := above(c.After, 0.5)
		wilson, boot := stats.Mean(rightAfter, nil).Interval, stats.Compare(c.Before, c.After, c.Weights).Interval
		paired := stats.PairedT(c.Before, c.After)
		fit, err := stats.Regress(c.Before, c.After)
		if err != nil {
			t.Fatal(err)
		}
		area, _ := stats.AUROC(c.After, positive)
		for name, got := range map[string][]float64{
			"wilson":    {wilson.Low, wilson.High},
			"mcnemar":   {stats.Compare(rightBefore, rightAfter, nil).P},
			"t":         {paired.StandardError, paired.P},
			"cohen":     {stats.CohensD(c.Before, c.After)},
			"fisher":    {stats.Fisher(c.Ps)},
			"holm":      stats.Holm(c.Ps),
			"line":      {fit.Slope, fit.Intercept, fit.R2, fit.P},
			"auroc":     {area},
			"bootstrap": {boot.Low, boot.High},
		} {
			for i, v := range got {
				want := c.Want[name][i]
				slack := 1e-9 * math.Abs(want)
				if name == "bootstrap" { // other draws move an end by about 0.8% of the width
					slack = 0.03 * (boot.High - boot.Low)
				}
				if !(math.Abs(v-want) <= slack) {
					t.Errorf("%d samples: %s[%d] is %v, want %v", len(c.Before), name, i, v, want)
				}
			}
		}
	}
}

func noise(rng *rand.Rand, n int) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = rng.Float64()
	}
	return values
}

func coins(rng *rand.Rand, n int) []float64 {
	scores, _ := above(noise(rng, n), 0.6)
	return scores
}

// Each test's chance of a false finding, and each interval's of a miss, is about 5%.
func TestFalseFindings(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs ten thousand tests")
	}
	misses := func(i *stats.Interval, truth float64) bool { return i.Low > truth || i.High < truth }
	for name, found := range map[string]func(*rand.Rand) bool{
		"mcnemar":          func(r *rand.Rand) bool { return stats.Compare(coins(r, 1000), coins(r, 1000), nil).P < stats.Level },
		"mcnemar interval": func(r *rand.Rand) bool { return misses(stats.Compare(coins(r, 99), coins(r, 99), nil).Interval, 0) },
		"wilson":           func(r *rand.Rand) bool { return misses(stats.Mean(coins(r, 99), nil).Interval, 0.4) },
		"bootstrap":        func(r *rand.Rand) bool { return stats.Compare(noise(r, 12), noise(r, 12), nil).P < stats.Level },
		"regression": func(r *rand.Rand) bool {
			line, err := stats.Regress(noise(r, 10), noise(r, 10))
			return err != nil || line.P < stats.Level
		},
		"fisher of paired t": func(r *rand.Rand) bool {
			ps := make([]float64, 4)
			for i := range ps {
				ps[i] = stats.PairedT(coins(r, 128), coins(r, 128)).P
			}
			return stats.Fisher(ps) < stats.Level
		},
		"holm": func(r *rand.Rand) bool { return slices.Min(stats.Holm(noise(r, 12))) < stats.Level },
	} {
		const trials = 1500 // the share then has a deviation of 0.56%
		rng, count := rand.New(rand.NewPCG(7, 7)), 0
		for range trials {
			if found(rng) {
				count++
			}
		}
		share := float64(count) / trials
		t.Logf("%s: %.1f%%", name, 100*share)
		if math.Abs(share-stats.Level) > 0.018 {
			t.Errorf("%s finds an effect in %.1f%% of trials that have none", name, 100*share)
		}
	}
}

func TestDegenerateData(t *testing.T) {
	same, ones, halves := []float64{0.2, 0.7, 0.4}, []float64{1, 1, 1}, []float64{0.5, 0.5, 0.5}
	for name, c := range map[string]struct{ got, want float64 }{
		"bootstrap of no change": {stats.Compare(same, same, nil).P, 1},
		"bootstrap of one pair":  {stats.Compare(same[:1], same[1:2], nil).P, 1},
		"mcnemar of no change":   {stats.Compare(ones, ones, nil).P, 1},
		"t of no change":         {stats.PairedT(same, same).P, 1},
		"t of one change in all": {stats.PairedT(halves, ones).P, 0},
		"fisher with a zero":     {stats.Fisher([]float64{0, 0.5}), 0},
		"fisher of ones":         {stats.Fisher(ones), 1},
		"cohen without spread":   {stats.CohensD(ones, ones), 0},
		"wilson at the top":      {stats.Mean(ones, nil).Interval.High, 1},
	} {
		if c.got != c.want {
			t.Errorf("%s is %v, want %v", name, c.got, c.want)
		}
	}
	if p := stats.Compare(same, ones, nil).P; p < stats.Level {
		t.Errorf("three gains give p = %v, but they happen by chance one time in four", p)
	}
	if interval := stats.Mean(same[:1], nil).Interval; interval != nil {
		t.Errorf("one score has the interval %v", interval)
	}
	if _, ok := stats.AUROC(same, []bool{true, true, true}); ok {
		t.Error("AUROC has a value without negative samples")
	}
	for _, x := range [][]float64{same[:2], ones} {
		if _, err := stats.Regress(x, same[:len(x)]); err == nil {
			t.Errorf("a line was fitted to x = %v", x)
		}
	}
}
