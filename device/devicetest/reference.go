package devicetest

import (
	"math"
	"slices"

	"github.com/ndlora/ndl/device"
)

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func silu(x float64) float64 { return x * sigmoid(x) }

func siluSlope(x float64) float64 { return sigmoid(x) * (1 + x*(1-sigmoid(x))) }

func logSumExp(x []float64) float64 {
	top, sum := slices.Max(x), 0.0
	for _, v := range x {
		sum += math.Exp(v - top)
	}
	return top + math.Log(sum)
}

// softmax works in place.
func softmax(x []float64) {
	total := logSumExp(x)
	for i, v := range x {
		x[i] = math.Exp(v - total)
	}
}

// softmaxBackward turns the gradient of probs into that of the softmax's input, in place.
func softmaxBackward(grad, probs []float64) {
	mean := dot(grad, probs)
	for i, p := range probs {
		grad[i] = p * (grad[i] - mean)
	}
}

func rmsNorm(x, gain matrix, eps float64) matrix {
	n, y := gain.cols, zeros(x.rows, x.cols)
	for r := range len(x.data) / n {
		in, out := run(x.data, r, n), run(y.data, r, n)
		size := math.Sqrt(dot(in, in)/float64(n) + eps)
		for j := range n {
			out[j] = gain.data[j] * in[j] / size
		}
	}
	return y
}

func rmsNormBackward(dy, x, gain matrix, eps float64) matrix {
	n, dx := gain.cols, zeros(x.rows, x.cols)
	y := rmsNorm(x, gain, eps)
	for r := range len(x.data) / n {
		in, dOut, dIn := run(x.data, r, n), run(dy.data, r, n), run(dx.data, r, n)
		square := dot(in, in)/float64(n) + eps
		along := dot(dOut, run(y.data, r, n)) / float64(n)
		for j := range n {
			dIn[j] = gain.data[j]*dOut[j]/math.Sqrt(square) - in[j]*along/square
		}
	}
	return dx
}

func swiGLU(gateUp matrix) matrix {
	half := gateUp.cols / 2
	return build(gateUp.rows, half, func(i, j int) float64 { return silu(gateUp.at(i, j)) * gateUp.at(i, half+j) })
}

func swiGLUBackward(dMid, gateUp matrix) matrix {
	half := gateUp.cols / 2
	return build(gateUp.rows, gateUp.cols, func(i, j int) float64 {
		if j < half {
			return dMid.at(i, j) * siluSlope(gateUp.at(i, j)) * gateUp.at(i, half+j)
		}
		return dMid.at(i, j-half) * silu(gateUp.at(i, j-half))
	})
}

// dropoutMask is what dropout multiplies each element by.
func dropoutMask(d device.Dropout, keys matrix, rows, cols int) matrix {
	return build(rows, cols, func(i, j int) float64 {
		if d.Rate > 0 && !d.Keeps(uint32(int32(keys.data[i])), j) {
			return 0
		}
		return 1 / (1 - float64(d.Rate))
	})
}

func shrink(x, a, mask matrix, copies int, scale float64) matrix {
	dropped, u := x.masked(mask), zeros(x.rows, a.rows/copies)
	for i := range copies {
		copy(u.part(i, copies).data, productT(dropped.part(i, copies), a.part(i, copies)).data)
	}
	return u.times(scale)
}

func shrinkBackward(du, x, a, mask matrix, copies int, scale float64) (dx, dA matrix) {
	dropped := x.masked(mask)
	dx, dA = zeros(x.rows, x.cols), zeros(a.rows, a.cols)
	for i := range copies {
		copy(dx.part(i, copies).data, product(du.part(i, copies), a.part(i, copies)).data)
		copy(dA.part(i, copies).data, product(du.part(i, copies).transposed(), dropped.part(i, copies)).data)
	}
	return dx.masked(mask).times(scale), dA.times(scale)
}

// gate is device.Gate on the host.
type gate struct {
	hiddenBias, weight, bias matrix
	smoothing                float64
}

func (g gate) share(prob float64) float64 {
	return (1-g.smoothing)*prob + g.smoothing/float64(g.weight.rows)
}

func (g gate) mix(hidden, states matrix) (y, probs, act matrix) {
	n, d := hidden.rows, hidden.cols
	act = build(n, d, func(i, j int) float64 { return silu(hidden.at(i, j) + g.hiddenBias.data[j]) })
	probs, y = productT(act, g.weight).plusRow(g.bias), zeros(n, d)
	for i := range n {
		softmax(probs.row(i))
		for stream, p := range probs.row(i) {
			addScaled(y.row(i), g.share(p), run(states.row(i), stream, d))
		}
	}
	return y, probs, act
}

func (g gate) mixBackward(dy, probs, hidden, states matrix) (dStates, dHidden, dScores matrix) {
	n, d := hidden.rows, hidden.cols
	dStates = build(n, states.cols, func(i, j int) float64 { return g.share(probs.at(i, j/d)) * dy.at(i, j%d) })
	dScores = build(n, probs.cols, func(i, stream int) float64 {
		return (1 - g.smoothing) * dot(dy.row(i), run(states.row(i), stream, d))
	})
	for i := range n {
		softmaxBackward(dScores.row(i), probs.row(i))
	}
	slopes := build(n, d, func(i, j int) float64 { return siluSlope(hidden.at(i, j) + g.hiddenBias.data[j]) })
	return dStates, product(dScores, g.weight).masked(slopes), dScores
}

func crossEntropy(logits, targets matrix) (scores, grad matrix) {
	scores, grad = zeros(logits.rows, 3), zeros(logits.rows, logits.cols)
	for i := range logits.rows {
		row, target := logits.row(i), int(targets.data[i])
		total, top := logSumExp(row), slices.Max(row)
		scores.row(i)[1], scores.row(i)[2] = float64(slices.Index(row, top)), top-total
		if target >= 0 {
			scores.row(i)[0] = total - row[target]
			copy(grad.row(i), row)
			softmax(grad.row(i))
			grad.row(i)[target]--
		}
	}
	return scores, grad
}

func sumRows(x matrix) matrix { return product(filled(1, x.rows, 1), x) }

// moments is device.Moments on the host.
type moments struct {
	sum, squares matrix
	count        int
}

func momentsOf(x matrix) moments {
	m := moments{sum: sumRows(x), count: x.rows}
	m.squares = m.spread(x)
	return m
}

func (m moments) deviation(col int) float64 {
	return math.Sqrt(m.squares.data[col] / float64(m.count-1))
}

func (m moments) centre(x matrix) matrix {
	return build(x.rows, x.cols, func(i, j int) float64 { return x.at(i, j) - m.sum.data[j]/float64(m.count) })
}

func (m moments) spread(x matrix) matrix {
	centred := m.centre(x)
	return sumRows(centred.masked(centred))
}

// divide divides each column as whitening does.
func (m moments) divide(x matrix) matrix {
	return build(x.rows, x.cols, func(i, j int) float64 { return x.at(i, j) / (m.deviation(j) + device.WhitenEpsilon) })
}

func (m moments) whiten(x matrix) matrix { return m.divide(m.centre(x)) }

func (m moments) whitenBackward(dz, z, dots matrix) matrix {
	return m.divide(dz).plus(build(z.rows, z.cols, func(i, j int) float64 {
		if m.deviation(j) == 0 {
			return 0
		}
		return -z.at(i, j) * dots.data[j] / (float64(m.count-1) * m.deviation(j))
	}))
}

func barlow(c matrix, diagonal float64) (g, norms matrix) {
	pairs := c.rows / c.cols
	g, norms = zeros(c.rows, c.cols), zeros(pairs, 1)
	for pair := range pairs {
		off := slices.Clone(c.part(pair, pairs).data)
		for i := range c.cols {
			off[i*c.cols+i] -= diagonal
		}
		if norm := math.Sqrt(dot(off, off)); norm > 0 {
			norms.data[pair] = norm
			addScaled(g.part(pair, pairs).data, 1/norm, off)
		}
	}
	return g, norms
}

func squaredCosines(z matrix, streams int) matrix {
	d, out := z.cols/streams, zeros(z.rows, streams*(streams-1)/2)
	for row := range z.rows {
		pair := 0
		for i := range streams {
			for j := i + 1; j < streams; j++ {
				a, b := run(z.row(row), i, d), run(z.row(row), j, d)
				if sizes := dot(a, a) * dot(b, b); sizes > 0 {
					out.row(row)[pair] = dot(a, b) * dot(a, b) / sizes
				}
				pair++
			}
		}
	}
	return out
}

func adamW(values, m, v, grad matrix, u device.Update) (newValues, newM, newV matrix) {
	g := grad.times(float64(u.GradScale))
	m = m.times(float64(u.Beta1)).plus(g.times(1 - float64(u.Beta1)))
	v = v.times(float64(u.Beta2)).plus(g.masked(g).times(1 - float64(u.Beta2)))
	steps := build(g.rows, g.cols, func(i, j int) float64 {
		return m.at(i, j) / float64(u.Debias1) / (math.Sqrt(v.at(i, j)/float64(u.Debias2)) + float64(u.Epsilon))
	})
	rate := float64(u.Rate)
	return values.times(1 - rate*float64(u.Decay)).plus(steps.times(-rate)), m, v
}
