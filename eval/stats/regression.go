package stats

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/integrate"
	"gonum.org/v1/gonum/stat"
)

// Line is a least-squares line through N points. P tests whether its slope is zero.
type Line struct {
	Slope     float64 `json:"slope"`
	Intercept float64 `json:"intercept"`
	R2        float64 `json:"r2"`
	P         float64 `json:"p"`
	N         int     `json:"n"`
}

// Regress fits y to x.
func Regress(x, y []float64) (Line, error) {
	switch {
	case len(x) < 3:
		return Line{}, fmt.Errorf("a regression needs at least 3 points, and there are %d", len(x))
	case Constant(x):
		return Line{}, errors.New("all points have the same x, so there is no slope")
	case Constant(y):
		return Line{Intercept: y[0], P: 1, N: len(x)}, nil
	}
	line := Line{N: len(x)}
	line.Intercept, line.Slope = stat.LinearRegression(x, y, nil, false)
	line.R2 = max(0, stat.RSquared(x, y, nil, line.Intercept, line.Slope))
	freedom := float64(len(x) - 2)
	line.P = studentP(math.Sqrt(freedom*line.R2/(1-line.R2)), freedom)
	return line, nil
}

// Constant reports whether the values, of which there is at least one, are all the same.
func Constant(values []float64) bool { return floats.Min(values) == floats.Max(values) }

// AUROC is the chance that a positive sample has a higher signal than a negative one,
// with ties counting half. ok is false unless there are samples of both kinds.
func AUROC(signal []float64, positive []bool) (area float64, ok bool) {
	if !slices.Contains(positive, true) || !slices.Contains(positive, false) {
		return 0, false
	}
	signal, positive = slices.Clone(signal), slices.Clone(positive)
	stat.SortWeightedLabeled(signal, positive, nil)
	hits, falseAlarms, _ := stat.ROC(nil, signal, positive, nil)
	return integrate.Trapezoidal(falseAlarms, hits), true
}
