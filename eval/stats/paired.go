package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mathext"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Difference is how far one set of scores lies above another on the same samples.
type Difference struct {
	Estimate
	Test string  `json:"test"` // "mcnemar" or "bootstrap"
	P    float64 `json:"p"`
}

// Compare estimates the mean of after − before: by McNemar's exact test if the scores are
// unweighted zeros and ones, and by a bootstrap of 10,000 draws otherwise. weights may be nil.
func Compare(before, after, weights []float64) Difference {
	changes := subtract(after, before)
	if weights == nil && binary(before) && binary(after) {
		return mcNemar(changes)
	}
	interval, p := bootstrap(changes, weights)
	return Difference{Estimate{stat.Mean(changes, weights), interval}, "bootstrap", p}
}

func subtract(a, b []float64) []float64 { return floats.SubTo(make([]float64, len(a)), a, b) }

func mcNemar(changes []float64) Difference {
	n, changed := float64(len(changes)), floats.Norm(changes, 1)
	net := floats.Sum(changes)
	p := 1.0
	if fewer := (changed - math.Abs(net)) / 2; changed > 0 {
		p = min(1, 2*mathext.RegIncBeta(changed-fewer, fewer+1, 0.5)) // the binomial's lower tail
	}
	// Agresti and Min's interval adds half a sample to each of the four cells.
	centre := net / (n + 2)
	half := normalBound * math.Sqrt(changed+1-net*centre) / (n + 2)
	return Difference{Estimate{net / n, &Interval{max(-1, centre-half), min(1, centre+half)}}, "mcnemar", p}
}

// TTest is a paired t-test of after − before.
type TTest struct {
	Mean, StandardError, P float64
}

// PairedT tests at least two pairs. If no pair differs, p is 1.
func PairedT(before, after []float64) TTest {
	n := float64(len(before))
	mean, deviation := stat.MeanStdDev(subtract(after, before), nil)
	test := TTest{Mean: mean, StandardError: stat.StdErr(deviation, n), P: 1}
	if mean != 0 {
		test.P = studentP(mean/test.StandardError, n-1)
	}
	return test
}

// CohensD is the difference of the means, after − before, over the pooled deviation of the
// two sets of scores. It is 0 if neither set varies.
func CohensD(before, after []float64) float64 {
	meanBefore, varianceBefore := stat.MeanVariance(before, nil)
	meanAfter, varianceAfter := stat.MeanVariance(after, nil)
	pooled := math.Sqrt((varianceBefore + varianceAfter) / 2)
	if pooled == 0 {
		return 0
	}
	return (meanAfter - meanBefore) / pooled
}

// Fisher joins the p of independent tests into one.
func Fisher(ps []float64) float64 {
	sum := 0.0
	for _, p := range ps {
		if p == 0 {
			return 0
		}
		sum -= 2 * math.Log(p)
	}
	return distuv.ChiSquared{K: float64(2 * len(ps))}.Survival(sum)
}

// Holm adjusts each p of a family of tests, so that the chance of any false finding stays under the level.
func Holm(ps []float64) []float64 {
	sorted, order := slices.Clone(ps), make([]int, len(ps))
	floats.Argsort(sorted, order)
	adjusted, floor := make([]float64, len(ps)), 0.0
	for rank, p := range sorted {
		floor = max(floor, min(1, float64(len(ps)-rank)*p))
		adjusted[order[rank]] = floor
	}
	return adjusted
}
