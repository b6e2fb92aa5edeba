package stats

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Level is the p below which a test is significant, and the share that an interval leaves out.
const Level = 0.05

// Interval is a 95% confidence interval.
type Interval struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Estimate is a value with its interval, which is nil if the samples are too few for one.
type Estimate struct {
	Value    float64   `json:"value"`
	Interval *Interval `json:"interval,omitempty"`
}

var normalBound = distuv.UnitNormal.Quantile(1 - Level/2)

// Mean estimates the mean of at least one value, with Wilson's interval if the values are
// unweighted zeros and ones, and a bootstrap interval otherwise. weights may be nil.
func Mean(values, weights []float64) Estimate {
	mean := stat.Mean(values, weights)
	if weights == nil && binary(values) {
		return Estimate{mean, wilson(mean, float64(len(values)))}
	}
	interval, _ := bootstrap(values, weights)
	return Estimate{mean, interval}
}

func binary(values []float64) bool {
	return !slices.ContainsFunc(values, func(v float64) bool { return v != 0 && v != 1 })
}

func wilson(share, n float64) *Interval {
	extra := normalBound * normalBound
	centre := (n*share + extra/2) / (n + extra)
	half := normalBound * math.Sqrt(n*share*(1-share)+extra/4) / (n + extra)
	// Rounding must not push an end past 0 or 1, or past the share itself.
	return &Interval{min(share, max(0, centre-half)), max(share, min(1, centre+half))}
}

const draws = 10_000

// bootstrap gives the percentile interval of a mean, and the p of its being zero.
// Resampling makes a small sample look surer than it is, so both are expanded by
// the step from the normal distribution to Student's, which fades as n grows.
func bootstrap(values, weights []float64) (*Interval, float64) {
	n := float64(len(values))
	if n < 2 {
		return nil, 1
	}
	means := resample(values, weights)
	widen := math.Sqrt(n / (n - 1))
	tail := distuv.UnitNormal.CDF(widen * student(n-1).Quantile(Level/2))
	interval := &Interval{stat.Quantile(tail, stat.Empirical, means, nil), stat.Quantile(1-tail, stat.Empirical, means, nil)}

	below, above := 0, 0
	for _, mean := range means {
		if mean <= 0 {
			below++
		}
		if mean >= 0 {
			above++
		}
	}
	share := min(0.5, float64(min(below, above)+1)/(draws+1))
	return interval, studentP(distuv.UnitNormal.Quantile(share)/widen, n-1)
}

// resample returns the sorted means of draws with replacement.
func resample(values, weights []float64) []float64 {
	rng := rand.New(rand.NewPCG(draws, uint64(len(values))))
	means := make([]float64, draws)
	for draw := range means {
		sum, total := 0.0, 0.0
		for range values {
			i, weight := rng.IntN(len(values)), 1.0
			if weights != nil {
				weight = weights[i]
			}
			sum += weight * values[i]
			total += weight
		}
		means[draw] = sum / total
	}
	slices.Sort(means)
	return means
}

func student(freedom float64) distuv.StudentsT { return distuv.StudentsT{Sigma: 1, Nu: freedom} }

// studentP takes the lower tail, which keeps its digits however small it is.
func studentP(t, freedom float64) float64 { return min(1, 2*student(freedom).CDF(-math.Abs(t))) }
