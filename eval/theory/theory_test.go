package theory_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/theory"
)

func Example() {
	bound, err := theory.FitBound([]theory.Point{
		{Streams: 1, Error: 0.5},
		{Streams: 2, D: 0.25, Error: 3.0 / 7},
		{Streams: 4, D: 0.25, Error: 5.0 / 13},
	})
	fmt.Printf("C* = %.2f, SNR = %.2f, %v\n", bound.C, bound.SNR, err)
	// Output: C* = 2.00, SNR = 1.00, <nil>
}

func TestFitsRecoverPlantedParameters(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	between := func(low, high float64) float64 { return low + (high-low)*rng.Float64() }
	for range 50 {
		c, snr := between(0.3, 4), math.Exp(between(-3, 3))
		rho0, beta, gamma := between(0, 0.5), between(0.002, 0.05), between(0.3, 2)
		variance := func(p float64) float64 {
			rho := rho0 + beta*math.Pow(p-1, gamma)
			return (1-rho)/p + rho
		}
		var points []theory.Point
		for _, p := range []float64{1, 2, 4, 8} {
			d := (rho0 + beta*math.Pow(p-1, gamma)) / c
			points = append(points, theory.Point{Streams: int(p), D: d, Error: variance(p) / (variance(p) + snr)})
		}
		bound, err := theory.FitBound(points)
		if err != nil {
			t.Fatal(err)
		}
		growth, err := theory.FitGrowth(points, bound.C)
		if err != nil {
			t.Fatal(err)
		}
		got := []float64{bound.C, bound.SNR, bound.R2, growth.Rho0, growth.Beta, growth.Gamma, growth.R2}
		for i, want := range []float64{c, snr, 1, rho0, beta, gamma, 1} {
			if !(math.Abs(got[i]-want) < 1e-5*max(1, want)) {
				t.Fatalf("value %d of %+v, %+v is not %v", i, bound, growth, want)
			}
		}
		if best := growth.Best; variance(best) > min(variance(best*0.999), variance(best*1.001)) {
			t.Errorf("P* = %v is not the lowest point of %+v", best, growth)
		}
	}
}

func TestBoundWithNoise(t *testing.T) {
	rng, truth := rand.New(rand.NewPCG(2, 2)), theory.Bound{C: 1.5, SNR: 0.8}
	points := make([]theory.Point, 400)
	for i := range points {
		p, d := 1<<(i%4), 0.6*rng.Float64()
		points[i] = theory.Point{Streams: p, D: d, Error: truth.At(float64(p), d) + 0.01*rng.NormFloat64()}
	}
	bound, err := theory.FitBound(points)
	if err != nil || math.Abs(bound.C-1.5) > 0.04 || math.Abs(bound.SNR-0.8) > 0.015 || bound.R2 < 0.97 || bound.R2 > 0.999 {
		t.Errorf("got %+v, %v", bound, err)
	}
}

func withDiversities(ds ...float64) []theory.Point {
	points := make([]theory.Point, len(ds))
	for i, d := range ds {
		points[i] = theory.Point{Streams: 2 << i, D: d, Error: 0.5}
	}
	return points
}

func TestGrowthAtItsEdges(t *testing.T) {
	for best, points := range map[float64][]theory.Point{
		0: withDiversities(0.5, 0.4, 0.3), // ρ falls
		1: withDiversities(0.6, 0.7, 0.9), // ρ starts above 1
	} {
		if g, err := theory.FitGrowth(points, 2); err != nil || g.Best != best {
			t.Errorf("got %+v, %v, want P* = %v", g, err, best)
		}
	}
}

func TestTooFewPoints(t *testing.T) {
	_, two := theory.FitBound(withDiversities(0.1, 0.2))
	_, alike := theory.FitBound([]theory.Point{{Streams: 1, D: 0.1}, {Streams: 1, D: 0.2}, {Streams: 1, D: 0.3, Error: 1}})
	_, flat := theory.FitBound(withDiversities(0.1, 0.2, 0.3))
	_, growth := theory.FitGrowth(append(withDiversities(0.1, 0.2), theory.Point{Streams: 1}), 1)
	for cause, err := range map[string]error{"D, and has 2": two, "and has 1": alike, "same error rate": flat, "1, and has 2": growth} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
