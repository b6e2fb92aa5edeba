package devicetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ndlora/ndl/device"
)

func testHost(s *suite) {
	s.try("round trip", func(c *trial) {
		const n = 70_001
		b := c.output(device.F32, 1, n)
		if b.Mem.Addr()%256 != 0 {
			c.errorf("an allocation starts at %#x, which is not a multiple of 256", b.Mem.Addr())
		}
		want := build(1, n, func(_, j int) float64 { return float64(j) })
		c.do(func() {
			src := encode(device.F32, want.data)
			c.d.Write(b.Tensor, src)
			clear(src)
			c.d.Write(b.Slice(0, 0), nil)
			c.must(c.d.Sync())
		})
		c.expectExact("dst", b, want)
		part, err := device.Floats(c.d, b.Columns(5, 3))
		c.must(err)
		if !slices.Equal(part, []float32{5, 6, 7}) {
			c.errorf("columns 5 to 7 read as %v", part)
		}
	})
	s.try("progress", func(c *trial) {
		x, y := c.random(4, 8).written(), c.random(4, 8)
		counter := make(chan uint64)
		go func() { counter <- c.d.Progress() }()
		before := <-counter
		c.do(func() { c.d.Add(x.Tensor, y.Tensor) })
		if c.d.Progress() == before {
			c.errorf("Progress stayed at %d", before)
		}
	})
}

// anyShapes suit the operations that also serve adapters and scores, which have any width.
var anyShapes = []struct{ rows, cols int }{{0, 8}, {1, 1}, {5, 3}, {67, 72}, {3, 1031}, {1031, 4}}

func testZero(s *suite) {
	for _, shape := range anyShapes {
		for _, t := range []device.Type{device.F32, device.BF16, device.I32} {
			s.try(fmt.Sprint(t, shape), func(c *trial) {
				b := c.input(t, filled(shape.rows, shape.cols, -1)).written()
				c.do(func() { c.d.Zero(b.Tensor) })
				c.expectExact("t", b, zeros(shape.rows, shape.cols))
			})
		}
	}
}

// tryTypePairs runs a case for each shape and each pair of float types.
func (s *suite) tryTypePairs(test func(c *trial, first, second device.Type, rows, cols int)) {
	for _, shape := range anyShapes {
		for _, first := range floatTypes {
			for _, second := range floatTypes {
				s.try(fmt.Sprint(first, second, shape), func(c *trial) { test(c, first, second, shape.rows, shape.cols) })
			}
		}
	}
}

func testCopy(s *suite) {
	s.tryTypePairs(func(c *trial, to, from device.Type, rows, cols int) {
		values := normal(c.rng, rows, cols, 1)
		copy(values.data, []float64{1 + 1.0/256, 1 + 3.0/256}) // ties, which go to the even side
		dst, src := c.output(to, rows, cols), c.input(from, values)
		c.do(func() { c.d.Copy(dst.Tensor, src.Tensor) })
		decode(values.data, to, encode(to, src.values.data))
		c.expectExact("dst", dst, values)
	})
}

func testAdd(s *suite) {
	s.tryTypePairs(func(c *trial, to, from device.Type, rows, cols int) {
		dst, start := c.result(to, rows, cols, true)
		src := c.input(from, normal(c.rng, rows, cols, 1))
		c.do(func() { c.d.Add(dst.Tensor, src.Tensor) })
		c.expect("dst", dst, start.plus(src.values))
	})
}

func testEmbed(s *suite) {
	for _, k := range []struct{ streams, n, vocabulary, d int }{
		{2, 0, 5, 8}, {1, 1, 1, 8}, {3, 37, 259, 72}, {2, 9, 64, 264},
	} {
		s.try(describe(k), func(c *trial) {
			d := c.width(k.d)
			table, w := c.freeze(k.vocabulary, d, false)
			ids := c.input(device.I32, build(k.n, 1, func(i, _ int) float64 {
				return float64(k.vocabulary - 1 - 43*i%k.vocabulary)
			}))
			x := c.output(c.precision, k.streams*k.n, d)
			c.do(func() { c.d.Embed(x.Tensor, table, ids.Tensor) })
			c.expectExact("x", x, build(x.Rows, d, func(i, j int) float64 { return w.at(int(ids.values.data[i%k.n]), j) }))
		})
	}
}

const normEpsilon = 1e-5

// tryNorms runs a case on inputs whose rows are in turn ordinary, so small that eps
// matters, and led by a feature in the thousands.
func (s *suite) tryNorms(test func(c *trial, x, gain *buffer)) {
	for _, k := range []struct{ rows, heads, n int }{
		{0, 1, 8}, {1, 1, 8}, {67, 1, 72}, {5, 1, 896}, {3, 1, 4104}, {19, 3, 16}, {7, 5, 128},
	} {
		s.try(describe(k), func(c *trial) {
			n := c.width(k.n)
			x := build(k.rows, k.heads*n, func(i, j int) float64 {
				switch {
				case i%3 == 1:
					return 3e-3 * c.rng.NormFloat64()
				case i%3 == 2 && j == 1:
					return 3000
				}
				return c.rng.NormFloat64()
			})
			test(c, c.input(c.precision, x), c.input(device.F32, normal(c.rng, 1, n, 1)))
		})
	}
}

func testRMSNorm(s *suite) {
	s.tryNorms(func(c *trial, x, gain *buffer) {
		y := c.output(c.precision, x.Rows, x.Cols)
		c.do(func() { c.d.RMSNorm(y.Tensor, x.Tensor, gain.Tensor, normEpsilon) })
		want := rmsNorm(x.values, gain.values, normEpsilon)
		c.expectWithin("y", y, want, want.times(sumError))
	})
}

func testRMSNormBackward(s *suite) {
	s.tryNorms(func(c *trial, x, gain *buffer) {
		dx, start := c.result(c.precision, x.Rows, x.Cols, true)
		// dx is near dy over the size of x, so this dy makes every row count alike.
		dy := c.input(c.precision, build(x.Rows, x.Cols, func(i, j int) float64 {
			return c.rng.NormFloat64() * math.Max(rms(run(x.values.row(i), j/gain.Cols, gain.Cols)), 1e-3)
		}))
		c.do(func() { c.d.RMSNormBackward(dx.Tensor, dy.Tensor, x.Tensor, gain.Tensor, normEpsilon) })
		c.expect("dx", dx, start.plus(rmsNormBackward(dy.values, x.values, gain.values, normEpsilon)))
	})
}

func testAdamW(s *suite) {
	u := device.Update{
		Rate: 0.1, Decay: 0.3, GradScale: 0.5, Beta1: 0.9, Beta2: 0.95, Epsilon: 1e-3, Debias1: 0.19, Debias2: 0.0975,
	}
	for _, shape := range anyShapes {
		s.try(describe(shape), func(c *trial) {
			draw := func() matrix { return normal(c.rng, shape.rows, shape.cols, 1) }
			first, root, gradient := draw(), draw(), draw()
			if shape.rows > 1 { // values that no gradient has reached yet
				clear(first.row(0))
				clear(root.row(0))
				clear(gradient.row(0))
			}
			values, m := c.contiguous(device.F32, draw()).written(), c.contiguous(device.F32, first).written()
			v, grad := c.contiguous(device.F32, root.masked(root)).written(), c.contiguous(device.F32, gradient)
			c.do(func() { c.d.AdamW(values.Tensor, m.Tensor, v.Tensor, grad.Tensor, u) })
			wantValues, wantM, wantV := adamW(values.values, m.values, v.values, grad.values, u)
			c.expect("values", values, wantValues)
			c.expect("m", m, wantM)
			c.expect("v", v, wantV)
		})
	}
}
