package devicetest

import (
	"fmt"
	"math"

	"github.com/ndlora/ndl/device"
)

// projections straddle the tiles of both back ends, from one row, as in decoding, to a few hundred.
var projections = []struct{ n, out, in int }{
	{0, 16, 8}, {1, 8, 8}, {1, 200, 264}, {2, 64, 32}, {4, 136, 72}, {7, 72, 1032}, {16, 24, 40},
	{33, 128, 64}, {97, 136, 72}, {261, 72, 40},
}

// heads are projections onto a vocabulary, which has any size.
var heads = []struct{ n, out, in int }{{3, 1, 8}, {1, 259, 72}, {35, 131, 40}}

// terms makes the Terms whose bits are set in choice, the output, and what they add up to.
func (c *trial) terms(choice, n, out int) (terms device.Terms, y *buffer, sum matrix) {
	terms.Add = choice&1 != 0
	y, sum = c.result(c.precision, n, out, terms.Add)
	if choice&2 != 0 {
		bias := c.random(1, out)
		terms.Bias, sum = bias.Tensor, sum.plusRow(bias.values)
	}
	if choice&4 != 0 {
		residual := c.random(n, out)
		terms.Residual, sum = residual.Tensor, sum.plus(residual.values)
	}
	return terms, y, sum
}

func testProject(s *suite) {
	plain := func(n, out, in int) {
		for _, t := range s.resultTypes() {
			s.try(fmt.Sprintf("n %d, out %d, in %d, y %v", n, out, in, t), func(c *trial) {
				weight, w := c.freeze(out, in, false)
				y, x := c.output(t, n, out), c.random(n, in)
				c.do(func() { c.d.Project(y.Tensor, x.Tensor, weight, device.Terms{}) })
				c.expect("y", y, productT(x.values, w))
			})
		}
	}
	withTerms := func(choice, n, out, in int) {
		s.try(fmt.Sprintf("n %d, out %d, in %d, residual|bias|add %03b", n, out, in, choice), func(c *trial) {
			weight, w := c.freeze(out, in, false)
			x := c.random(n, in)
			terms, y, sum := c.terms(choice, n, out)
			c.do(func() { c.d.Project(y.Tensor, x.Tensor, weight, terms) })
			c.expectStaged("y", y, productT(x.values, w).plus(sum))
		})
	}
	for _, k := range heads {
		plain(k.n, k.out, s.width(k.in))
	}
	for _, k := range projections {
		plain(k.n, s.width(k.out), s.width(k.in))
		withTerms(7, k.n, s.width(k.out), s.width(k.in))
	}
	for choice := 1; choice < 7; choice++ {
		withTerms(choice, 1, s.width(72), s.width(24))
		withTerms(choice, 37, s.width(72), s.width(24))
	}
}

func testProjectBackward(s *suite) {
	try := func(n, out, in int, gated bool) {
		for _, add := range []bool{false, true} {
			s.try(fmt.Sprintf("n %d, out %d, in %d, gated %t, add %t", n, out, in, gated, add), func(c *trial) {
				weight, w := c.freeze(out, in, gated)
				dx, start := c.result(c.precision, n, in, add)
				dy := c.random(n, out)
				c.do(func() { c.d.ProjectBackward(dx.Tensor, dy.Tensor, weight, add) })
				c.expectStaged("dx", dx, start.plus(product(dy.values, w)))
			})
		}
	}
	for _, k := range heads {
		try(k.n, k.out, s.width(k.in), false)
	}
	for _, k := range projections {
		try(k.n, s.width(k.out), s.width(k.in), false)
	}
	for _, k := range feedForwards {
		try(k.n, 2*s.width(k.mid), s.width(k.d), true)
	}
}

var feedForwards = []struct{ n, mid, d int }{
	{0, 8, 8}, {1, 8, 8}, {1, 136, 72}, {4, 64, 264}, {37, 72, 40}, {131, 136, 72},
}

func testSwiGLU(s *suite) {
	for _, k := range feedForwards {
		for choice := range 4 {
			s.try(fmt.Sprintf("%+v, bias|add %02b", k, choice), func(c *trial) {
				width, d := c.width(k.mid), c.width(k.d)
				weight, w := c.freeze(2*width, d, true)
				mid, x := c.output(c.precision, k.n, width), c.random(k.n, d)
				terms, gateUp, sum := c.terms(choice, k.n, 2*width)
				c.do(func() { c.d.SwiGLU(mid.Tensor, gateUp.Tensor, x.Tensor, weight, terms) })
				c.expectStaged("gateUp", gateUp, productT(x.values, w).plus(sum))
				c.expectStaged("mid", mid, swiGLU(gateUp.decode(gateUp.after)))
			})
		}
	}
}

func testSwiGLUBackward(s *suite) {
	for _, k := range feedForwards {
		for _, add := range []bool{false, true} {
			s.try(fmt.Sprintf("%+v, add %t", k, add), func(c *trial) {
				width, d := c.width(k.mid), c.width(k.d)
				down, w := c.freeze(d, width, false)
				values := normal(c.rng, k.n, 2*width, 1)
				copy(values.data, []float64{-200, 30}) // gates at which a careless exponential overflows
				gateUp, dy := c.input(c.precision, values), c.random(k.n, d)
				dGateUp := c.output(c.precision, k.n, 2*width)
				dMid, start := c.result(c.precision, k.n, width, add)
				c.do(func() { c.d.SwiGLUBackward(dGateUp.Tensor, dMid.Tensor, dy.Tensor, gateUp.Tensor, down, add) })
				wantMid := start.plus(product(dy.values, w))
				want := swiGLUBackward(wantMid, gateUp.values)
				// The gate scales dMid's error along with dMid.
				scaled := swiGLUBackward(magnitude(wantMid), gateUp.values)
				slack := build(k.n, 2*width, func(i, j int) float64 {
					return c.stagedError() * (math.Abs(scaled.at(i, j)) + 0.1)
				})
				c.expectWithin("dGateUp", dGateUp, want, slack)
			})
		}
	}
}

func testMatMul(s *suite) {
	for _, k := range []struct{ batch, m, n, k int }{
		{1, 0, 8, 8}, {1, 5, 8, 0}, {0, 1, 1, 1}, {1, 7, 3, 5}, {3, 37, 72, 16}, {2, 40, 3, 67}, {1, 72, 136, 35},
		{2, 16, 24, 264}, {4, 1, 40, 8},
	} {
		for flags := range 8 {
			p := device.Product{Scale: -0.75, TransA: flags&1 != 0, TransB: flags&2 != 0, Add: flags&4 != 0, Batch: k.batch}
			for _, t := range s.resultTypes() {
				s.try(fmt.Sprintf("%+v, %+v, c %v", k, p, t), func(c *trial) { c.matMul(p, t, k.m, k.n, k.k) })
			}
		}
	}
}

func (c *trial) matMul(p device.Product, t device.Type, m, n, k int) {
	batch := max(1, p.Batch)
	operand := func(rows, cols int, transposed bool) (*buffer, func(int) matrix) {
		if transposed {
			b := c.random(batch*cols, rows)
			return b, func(i int) matrix { return b.values.part(i, batch).transposed() }
		}
		b := c.random(batch*rows, cols)
		return b, func(i int) matrix { return b.values.part(i, batch) }
	}
	a, blockA := operand(m, k, p.TransA)
	b, blockB := operand(k, n, p.TransB)
	out, start := c.result(t, batch*m, n, p.Add)
	c.do(func() { c.d.MatMul(out.Tensor, a.Tensor, b.Tensor, p) })
	want := zeros(batch*m, n)
	for i := range batch {
		addScaled(want.part(i, batch).data, float64(p.Scale), product(blockA(i), blockB(i)).data)
	}
	c.expect("c", out, start.plus(want))
}

// tryLoRAs runs a case on each shape of adapter; a and mask are the host's view of it.
func (s *suite) tryLoRAs(test func(c *trial, l device.LoRA, x *buffer, a, mask matrix)) {
	for _, k := range []struct {
		copies, n, rank, in int
		rate                float32
	}{
		{2, 0, 4, 8, 0.1}, {1, 1, 1, 8, 0}, {4, 1, 16, 72, 0}, {1, 67, 3, 40, 0.5}, {3, 37, 16, 72, 0.1},
		{2, 19, 48, 264, 0.1}, {2, 133, 12, 64, 0.25}, {1, 70, 33, 136, 0}, {1, 9, 192, 24, 0.1},
	} {
		s.try(describe(k), func(c *trial) {
			x := c.random(k.copies*k.n, c.width(k.in))
			a := c.contiguous(c.precision, normal(c.rng, k.copies*k.rank, x.Cols, 1))
			keys := &buffer{}
			if k.rate > 0 {
				keys = c.integers(x.Rows, math.MinInt32, math.MaxInt32)
			}
			dropout := device.Dropout{Rate: k.rate, Keys: keys.Tensor, Site: uint32(5 + k.rank)}
			l := device.LoRA{A: a.Tensor, Copies: k.copies, Scale: 1.5, Dropout: dropout}
			test(c, l, x, a.values, dropoutMask(dropout, keys.values, x.Rows, x.Cols))
		})
	}
}

func testShrink(s *suite) {
	s.tryLoRAs(func(c *trial, l device.LoRA, x *buffer, a, mask matrix) {
		u := c.output(c.precision, x.Rows, a.rows/l.Copies)
		c.do(func() { c.d.Shrink(u.Tensor, x.Tensor, l) })
		c.expectStaged("u", u, shrink(x.values, a, mask, l.Copies, float64(l.Scale)))
	})
	s.try("the mask itself", func(c *trial) {
		n, in := 70, c.width(48)
		identity := c.contiguous(c.precision, build(in, in, func(i, j int) float64 {
			if i == j {
				return 1
			}
			return 0
		}))
		u, x := c.output(c.precision, n, in), c.input(c.precision, filled(n, in, 1))
		keys := c.integers(n, math.MinInt32, math.MaxInt32)
		dropout := device.Dropout{Rate: 0.5, Keys: keys.Tensor, Site: math.MaxUint32}
		c.do(func() {
			c.d.Shrink(u.Tensor, x.Tensor, device.LoRA{A: identity.Tensor, Copies: 1, Scale: 1, Dropout: dropout})
		})
		c.expectExact("u", u, dropoutMask(dropout, keys.values, n, in))
	})
}

func testShrinkBackward(s *suite) {
	for _, withInput := range []bool{true, false} {
		s.tryLoRAs(func(c *trial, l device.LoRA, x *buffer, a, mask matrix) {
			dx := &buffer{}
			if withInput {
				dx = c.output(c.precision, x.Rows, x.Cols)
			}
			dA := c.contiguous(device.F32, normal(c.rng, a.rows, a.cols, 1)).written()
			du := c.random(x.Rows, a.rows/l.Copies)
			c.do(func() { c.d.ShrinkBackward(dx.Tensor, dA.Tensor, du.Tensor, x.Tensor, l) })
			wantX, wantA := shrinkBackward(du.values, x.values, a, mask, l.Copies, float64(l.Scale))
			c.expectStaged("dA", dA, dA.values.plus(wantA))
			if withInput { // a dropped element has no slack
				c.expectWithin("dx", dx, wantX, magnitude(wantX).masked(mask).times(c.stagedError()))
			}
		})
	}
}
