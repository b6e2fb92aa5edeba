package devicetest

import (
	"math"
	"math/rand/v2"
)

// matrix is what the references compute on.
type matrix struct {
	rows, cols int
	data       []float64
}

func zeros(rows, cols int) matrix { return matrix{rows, cols, make([]float64, rows*cols)} }

func build(rows, cols int, value func(i, j int) float64) matrix {
	m := zeros(rows, cols)
	for i := range rows {
		for j := range cols {
			m.data[i*cols+j] = value(i, j)
		}
	}
	return m
}

func filled(rows, cols int, value float64) matrix {
	return build(rows, cols, func(_, _ int) float64 { return value })
}

func normal(rng *rand.Rand, rows, cols int, deviation float64) matrix {
	return build(rows, cols, func(_, _ int) float64 { return deviation * rng.NormFloat64() })
}

func (m matrix) at(i, j int) float64 { return m.data[i*m.cols+j] }

func (m matrix) row(i int) []float64 { return m.data[i*m.cols : (i+1)*m.cols] }

// part is the i-th of n equal blocks of rows. It shares m's memory.
func (m matrix) part(i, n int) matrix {
	size := len(m.data) / n
	return matrix{m.rows / n, m.cols, m.data[i*size : (i+1)*size]}
}

func (m matrix) transposed() matrix {
	return build(m.cols, m.rows, func(i, j int) float64 { return m.at(j, i) })
}

func (m matrix) times(scale float64) matrix {
	return build(m.rows, m.cols, func(i, j int) float64 { return scale * m.at(i, j) })
}

func (m matrix) plus(other matrix) matrix {
	return build(m.rows, m.cols, func(i, j int) float64 { return m.at(i, j) + other.at(i, j) })
}

// masked is m ⊙ mask.
func (m matrix) masked(mask matrix) matrix {
	return build(m.rows, m.cols, func(i, j int) float64 { return m.at(i, j) * mask.at(i, j) })
}

// plusRow adds a [1, cols] matrix to every row.
func (m matrix) plusRow(bias matrix) matrix {
	return build(m.rows, m.cols, func(i, j int) float64 { return m.at(i, j) + bias.data[j] })
}

// productT is a bᵀ.
func productT(a, b matrix) matrix {
	return build(a.rows, b.rows, func(i, j int) float64 { return dot(a.row(i), b.row(j)) })
}

func product(a, b matrix) matrix { return productT(a, b.transposed()) }

func dot(a, b []float64) float64 {
	sum := 0.0
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// addScaled is y += scale · x.
func addScaled(y []float64, scale float64, x []float64) {
	for i := range x {
		y[i] += scale * x[i]
	}
}

// run is the i-th run of n values.
func run(values []float64, i, n int) []float64 { return values[i*n : (i+1)*n] }

func rms(values []float64) float64 {
	return math.Sqrt(dot(values, values) / float64(max(1, len(values))))
}
