package theory

import (
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/optimize"
	"gonum.org/v1/gonum/stat"

	"github.com/ndlora/ndl/eval/stats"
)

// Point is one model's measurements. With one stream, D does not count.
type Point struct {
	Name    string  `json:"name"`
	Streams int     `json:"streams"`
	D       float64 `json:"diversity"`
	Error   float64 `json:"error"`
}

// Bound is Theorem 1, fitted to N points.
type Bound struct {
	C   float64 `json:"c"`
	SNR float64 `json:"snr"`
	R2  float64 `json:"r2"`
	N   int     `json:"n"`
}

// At is the bound for P streams whose diversity index is d.
func (b Bound) At(streams, d float64) float64 { return b.atCorrelation(streams, b.C*d) }

func (b Bound) atCorrelation(streams, rho float64) float64 {
	v := (1-rho)/streams + rho
	return v / (v + b.SNR)
}

// FitBound finds C* ≥ 0 and SNR > 0.
func FitBound(points []Point) (Bound, error) {
	distinct := map[Point]bool{}
	rates := make([]float64, len(points))
	for i, p := range points {
		if p.Streams == 1 {
			p.D = 0
		}
		distinct[Point{Streams: p.Streams, D: p.D}], rates[i] = true, p.Error
	}
	if len(distinct) < 3 {
		return Bound{}, fmt.Errorf("a fit of C* and SNR needs at least 3 models that differ in P or D, and has %d", len(distinct))
	}
	if stats.Constant(rates) {
		return Bound{}, errors.New("all models have the same error rate, so there is nothing to explain")
	}
	bound := func(x []float64) Bound { return Bound{C: x[0] * x[0], SNR: math.Exp(x[1]), N: len(points)} }
	predict := func(x []float64) []float64 {
		predictions := make([]float64, len(points))
		for i, p := range points {
			predictions[i] = bound(x).At(float64(p.Streams), p.D)
		}
		return predictions
	}
	x, err := leastSquares(rates, predict, [][]float64{{0.3, -2}, {1, 0}, {3, 2}})
	if err != nil {
		return Bound{}, err
	}
	b := bound(x)
	b.R2 = stat.RSquaredFrom(predict(x), rates, nil)
	return b, nil
}

// Growth is Theorem 2, fitted to N points.
type Growth struct {
	Rho0  float64 `json:"rho0"`
	Beta  float64 `json:"beta"`
	Gamma float64 `json:"gamma"`
	R2    float64 `json:"r2"`
	N     int     `json:"n"`
	// Best is P*. It is 0 if ρ does not grow with P, for then the bound has no lowest point.
	Best float64 `json:"best_streams,omitempty"`
}

// At is ρ(P).
func (g Growth) At(streams float64) float64 { return g.Rho0 + g.Beta*math.Pow(streams-1, g.Gamma) }

// BoundAt is the bound for P streams whose correlation is ρ(P).
func (g Growth) BoundAt(b Bound, streams float64) float64 {
	return b.atCorrelation(streams, g.At(streams))
}

// maxGamma keeps (P−1)^γ finite when the points ask for a step.
const maxGamma = 10

// FitGrowth finds ρ₀ ≥ 0, β ≥ 0 and γ > 0 for ρ = c·D, from the points with several streams.
func FitGrowth(points []Point, c float64) (Growth, error) {
	var streams, rhos []float64
	distinct := map[int]bool{}
	for _, p := range points {
		if p.Streams > 1 {
			streams, rhos = append(streams, float64(p.Streams)), append(rhos, c*p.D)
			distinct[p.Streams] = true
		}
	}
	if len(distinct) < 3 {
		return Growth{}, fmt.Errorf("a fit of ρ₀, β and γ needs one method at 3 or more values of P above 1, and has %d", len(distinct))
	}
	growth := func(x []float64) Growth { return fitAtGamma(streams, rhos, maxGamma/(1+math.Exp(-x[0]))) }
	predict := func(x []float64) []float64 {
		g, predictions := growth(x), make([]float64, len(streams))
		for i, p := range streams {
			predictions[i] = g.At(p)
		}
		return predictions
	}
	x, err := leastSquares(rhos, predict, [][]float64{{-5}, {-2}, {0}})
	if err != nil {
		return Growth{}, err
	}
	g := growth(x)
	if g.Beta > 0 {
		g.R2, g.Best = stat.RSquaredFrom(predict(x), rhos, nil), g.lowestPoint()
	}
	return g, nil
}

// fitAtGamma uses that ρ is linear in ρ₀ and β.
func fitAtGamma(streams, rhos []float64, gamma float64) Growth {
	powers := make([]float64, len(streams))
	for i, p := range streams {
		powers[i] = math.Pow(p-1, gamma)
	}
	g := Growth{Gamma: gamma, N: len(streams)}
	g.Rho0, g.Beta = stat.LinearRegression(powers, rhos, nil, false)
	switch {
	case stats.Constant(rhos) || !(g.Beta > 0):
		return Growth{Rho0: stat.Mean(rhos, nil), N: len(streams)}
	case g.Rho0 < 0:
		g.Rho0, g.Beta = stat.LinearRegression(powers, rhos, nil, true)
	}
	return g
}

// lowestPoint solves β(P−1)^γ (γP + 1) = 1 − ρ₀, whose left side only grows, by bisection.
func (g Growth) lowestPoint() float64 {
	before := func(p float64) bool { return g.Beta*math.Pow(p-1, g.Gamma)*(g.Gamma*p+1) < 1-g.Rho0 }
	low, high := 1.0, 2.0
	for before(high) {
		low, high = high, 2*high
	}
	for range 60 {
		if middle := (low + high) / 2; before(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// leastSquares returns the best parameters that a search from any of the starts finds.
func leastSquares(want []float64, predict func(x []float64) []float64, starts [][]float64) ([]float64, error) {
	problem := optimize.Problem{Func: func(x []float64) float64 { return floats.Distance(predict(x), want, 2) }}
	var best *optimize.Result
	for _, start := range starts {
		result, err := optimize.Minimize(problem, start, &optimize.Settings{FuncEvaluations: 5000}, &optimize.NelderMead{SimplexSize: 0.5})
		if err != nil {
			return nil, fmt.Errorf("least squares: %w", err)
		}
		if best == nil || result.F < best.F {
			best = result
		}
	}
	return best.X, nil
}
