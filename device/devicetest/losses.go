package devicetest

import (
	"fmt"
	"math"

	"github.com/ndlora/ndl/device"
)

// streamShapes are tensors that hold the streams side by side.
var streamShapes = []struct{ n, streams, d int }{{0, 2, 8}, {1, 2, 8}, {37, 3, 72}, {5, 4, 896}, {9, 16, 40}}

func (s *suite) tryGates(test func(c *trial, g device.Gate, host gate, hidden, states *buffer)) {
	for _, k := range streamShapes {
		s.try(describe(k), func(c *trial) {
			d := c.width(k.d)
			hiddenBias := c.contiguous(device.F32, normal(c.rng, 1, d, 0.5))
			weight := c.contiguous(device.F32, normal(c.rng, k.streams, d, 1/math.Sqrt(float64(d))))
			bias := c.contiguous(device.F32, normal(c.rng, 1, k.streams, 0.5))
			test(c,
				device.Gate{HiddenBias: hiddenBias.Tensor, Weight: weight.Tensor, Bias: bias.Tensor, Smoothing: 0.25},
				gate{hiddenBias.values, weight.values, bias.values, 0.25},
				c.random(k.n, d), c.random(k.n, k.streams*d))
		})
	}
}

func testMix(s *suite) {
	s.tryGates(func(c *trial, g device.Gate, host gate, hidden, states *buffer) {
		n, d := hidden.Rows, hidden.Cols
		y, probs, act := c.output(c.precision, n, d), c.output(device.F32, n, g.Weight.Rows), c.output(c.precision, n, d)
		c.do(func() { c.d.Mix(y.Tensor, probs.Tensor, act.Tensor, hidden.Tensor, states.Tensor, g) })
		wantY, wantProbs, wantAct := host.mix(hidden.values, states.values)
		c.expect("act", act, wantAct)
		c.expectStaged("probs", probs, wantProbs)
		c.expectStaged("y", y, wantY)
	})
}

func testMixBackward(s *suite) {
	s.tryGates(func(c *trial, g device.Gate, host gate, hidden, states *buffer) {
		n, d := hidden.Rows, hidden.Cols
		_, forward, _ := host.mix(hidden.values, states.values)
		probs, dy := c.input(device.F32, forward), c.random(n, d)
		dStates, dHidden := c.output(c.precision, n, states.Cols), c.output(c.precision, n, d)
		dScores := c.output(c.precision, n, probs.Cols)
		c.do(func() {
			c.d.MixBackward(dStates.Tensor, dHidden.Tensor, dScores.Tensor, dy.Tensor, probs.Tensor, hidden.Tensor, states.Tensor, g)
		})
		wantStates, wantHidden, wantScores := host.mixBackward(dy.values, probs.values, hidden.values, states.values)
		c.expect("dStates", dStates, wantStates)
		c.expect("dScores", dScores, wantScores)
		c.expectStaged("dHidden", dHidden, wantHidden)
	})
}

func testCrossEntropy(s *suite) {
	for _, k := range []struct{ n, vocabulary int }{{0, 8}, {2, 1}, {37, 11}, {9, 512}, {4, 50_257}} {
		for _, t := range s.resultTypes() {
			for _, scale := range []float32{0, 0.25} {
				s.try(fmt.Sprintf("%+v, logits %v, scale %v", k, t, scale), func(c *trial) {
					c.crossEntropy(t, k.n, k.vocabulary, scale)
				})
			}
		}
	}
}

func (c *trial) crossEntropy(t device.Type, n, vocabulary int, scale float32) {
	values, ids := normal(c.rng, n, vocabulary, 3), zeros(n, 1)
	for i := range n {
		row, last := values.row(i), vocabulary-1
		ids.data[i] = float64(c.rng.IntN(vocabulary))
		switch i % 4 {
		case 0: // the last column leads, far enough up to overflow an exponential
			addScaled(row, 100, filled(1, vocabulary, 1).data)
			row[last], ids.data[i] = 116, float64(last)
		case 1: // three tie
			row[last/3], row[last/2], row[last] = 16, 16, 16
		case 2:
			ids.data[i] = -1
		case 3: // all are negative, so padding with zeros shows
			addScaled(row, -100, filled(1, vocabulary, 1).data)
		}
	}
	scores, logits, targets := c.output(device.F32, n, 3), c.input(t, values), c.input(device.I32, ids)
	logits.writable = scale != 0
	c.do(func() { c.d.CrossEntropy(scores.Tensor, logits.Tensor, targets.Tensor, scale) })
	wantScores, wantGrad := crossEntropy(logits.values, targets.values)
	// Near 100, float32 values lie 8e-6 apart, and a logarithm passes through a few of them.
	const logError = 1e-4
	c.expectWithin("scores", scores, wantScores, filled(n, 3, logError))
	if scale != 0 {
		// An error in a logarithm is a relative one in the probability, not in the probability − 1.
		slack := build(n, vocabulary, func(i, j int) float64 {
			if j == int(ids.data[i]) {
				return logError
			}
			return logError * wantGrad.at(i, j)
		})
		c.expectWithin("logits", logits, wantGrad.times(float64(scale)), slack.times(float64(scale)))
	}
}

func testSumRows(s *suite) {
	for _, withY := range []bool{false, true} {
		s.tryTypePairs(func(c *trial, typeX, typeY device.Type, rows, cols int) {
			sum, start := c.result(device.F32, 1, cols, true)
			x, y := c.input(typeX, normal(c.rng, rows, cols, 1)), &buffer{values: filled(rows, cols, 1)}
			if withY {
				y = c.input(typeY, normal(c.rng, rows, cols, 1))
			}
			c.do(func() { c.d.SumRows(sum.Tensor, x.Tensor, y.Tensor) })
			c.expect("sum", sum, start.plus(sumRows(x.values.masked(y.values))))
		})
	}
}

// tryMoments runs a case on this device's share x of more rows, whose moments are given.
// Beside ordinary columns there are a constant one, one that lies in the thousands and
// one that jumps there once.
func (s *suite) tryMoments(test func(c *trial, m device.Moments, host moments, x *buffer)) {
	// For the counts 41 and 107, multiplying by a float32 reciprocal misses the constant's mean.
	for _, k := range []struct{ rows, count, cols int }{{0, 9, 8}, {1, 5, 8}, {41, 41, 72}, {19, 107, 264}, {530, 530, 16}} {
		s.try(describe(k), func(c *trial) {
			all := c.input(c.precision, build(k.count, c.width(k.cols), func(i, j int) float64 {
				switch {
				case j == 1:
					return 2
				case j == 2:
					return 3000 + 30*c.rng.NormFloat64()
				case j == 3 && i == 0:
					return 5000
				}
				return 1 + c.rng.NormFloat64()
			}))
			exact := momentsOf(all.values)
			sum, squares := c.input(device.F32, exact.sum), c.input(device.F32, exact.squares)
			test(c,
				device.Moments{Sum: sum.Tensor, Squares: squares.Tensor, Count: k.count},
				moments{sum.values, squares.values, k.count},
				c.input(c.precision, build(k.rows, all.Cols, all.values.at)))
		})
	}
}

func testSpread(s *suite) {
	s.tryMoments(func(c *trial, m device.Moments, host moments, x *buffer) {
		squares := c.input(device.F32, filled(1, x.Cols, 1)).written()
		m.Squares = squares.Tensor
		c.do(func() { c.d.Spread(m, x.Tensor) })
		want := squares.values.plus(host.spread(x.values))
		c.expectWithin("Squares", squares, want, want.times(sumError))
	})
}

func testWhiten(s *suite) {
	s.tryMoments(func(c *trial, m device.Moments, host moments, x *buffer) {
		z := c.output(c.precision, x.Rows, x.Cols)
		c.do(func() { c.d.Whiten(z.Tensor, x.Tensor, m) })
		c.expect("z", z, host.whiten(x.values))
	})
}

func testWhitenBackward(s *suite) {
	s.tryMoments(func(c *trial, m device.Moments, host moments, x *buffer) {
		dx, z := c.output(c.precision, x.Rows, x.Cols), c.input(c.precision, host.whiten(x.values))
		dz := c.input(device.F32, normal(c.rng, x.Rows, x.Cols, 1))
		dots := c.input(device.F32, normal(c.rng, 1, x.Cols, float64(m.Count)/4))
		c.do(func() { c.d.WhitenBackward(dx.Tensor, dz.Tensor, z.Tensor, dots.Tensor, m) })
		// Columns differ by ten orders of magnitude, so each is measured against its own.
		want := host.whitenBackward(dz.values, z.values, dots.values)
		c.expectWithin("dx", dx, want, host.divide(magnitude(z.values).plus(magnitude(dz.values))).times(sumError))
	})
}

func testBarlow(s *suite) {
	for _, k := range []struct{ pairs, d int }{{0, 8}, {1, 8}, {3, 72}, {2, 136}, {28, 16}} {
		for _, diagonal := range []float32{0, 1} {
			s.try(fmt.Sprintf("%+v, diagonal %v", k, diagonal), func(c *trial) {
				d := c.width(k.d)
				blocks := c.input(device.F32, build(k.pairs*d, d, func(i, j int) float64 {
					switch {
					case i/d != 1:
						return 0.3 * c.rng.NormFloat64()
					case i%d == j: // the second block is at its target
						return float64(diagonal)
					}
					return 0
				}))
				g, norms := c.output(c.precision, k.pairs*d, d), c.output(device.F32, k.pairs, 1)
				c.do(func() { c.d.Barlow(g.Tensor, norms.Tensor, blocks.Tensor, diagonal) })
				wantG, wantNorms := barlow(blocks.values, float64(diagonal))
				c.expect("norms", norms, wantNorms)
				c.expect("g", g, wantG)
			})
		}
	}
}

func testCosines(s *suite) {
	for _, k := range streamShapes {
		s.try(describe(k), func(c *trial) {
			d := c.width(k.d)
			common := normal(c.rng, k.n, d, 1)
			z := c.input(c.precision, build(k.n, k.streams*d, func(i, j int) float64 {
				if i == 2 && j/d == 1 {
					return 0
				}
				return common.at(i, j%d) + c.rng.NormFloat64()
			}))
			out := c.output(device.F32, k.n, k.streams*(k.streams-1)/2)
			c.do(func() { c.d.Cosines(out.Tensor, z.Tensor, k.streams) })
			c.expect("out", out, squaredCosines(z.values, k.streams))
		})
	}
}
