package devicetest

import (
	"math"

	"github.com/ndlora/ndl/device"
)

// adapters are the LoRAs of one input, with the host's view of them.
type adapters struct {
	device.LoRA
	targets []device.Target
	x       *buffer
	a, mask matrix
	b       matrix // all targets' B as one [Copies·width, R], with zeros between them
	width   int    // of the projection's output
}

// tryAdapters runs a case on each shape. A gap of columns, which no target has, follows the first.
func (s *suite) tryAdapters(test func(*trial, adapters)) {
	for _, k := range []struct {
		copies, n, rank, in, gap int
		outs                     []int
		rate                     float32
	}{
		{2, 0, 16, 8, 0, []int{8}, 0.1}, {4, 1, 16, 72, 0, []int{40, 8, 8}, 0}, {2, 69, 16, 264, 0, []int{264, 24, 136}, 0.1},
		{1, 37, 32, 40, 16, []int{136, 72}, 0.5}, {1, 33, 64, 136, 0, []int{24}, 0}, {2, 19, 3, 24, 8, []int{16, 24}, 0.1},
		{1, 9, 32, 24, 0, []int{8, 8, 8}, 0.1},
	} {
		s.try(describe(k), func(c *trial) {
			l := adapters{x: c.random(k.copies*k.n, c.width(k.in))}
			a := c.contiguous(c.precision, normal(c.rng, k.copies*k.rank*len(k.outs), l.x.Cols, 1))
			keys := &buffer{}
			if k.rate > 0 {
				keys = c.integers(l.x.Rows, math.MinInt32, math.MaxInt32)
			}
			l.LoRA = device.LoRA{A: a.Tensor, Copies: k.copies, Scale: 1.5, Dropout: device.Dropout{Rate: k.rate, Keys: keys.Tensor, Site: 7}}
			l.a, l.mask = a.values, dropoutMask(l.Dropout, keys.values, l.x.Rows, l.x.Cols)
			var bs []matrix
			for i, out := range k.outs {
				b := c.contiguous(c.precision, normal(c.rng, k.copies*c.width(out), k.rank, 1))
				l.targets, bs = append(l.targets, device.Target{B: b.Tensor, Column: l.width}), append(bs, b.values)
				if l.width += c.width(out); i == 0 {
					l.width += k.gap
				}
			}
			l.b = zeros(k.copies*l.width, k.rank*len(k.outs))
			for i, b := range bs {
				out := b.rows / k.copies
				for row := range b.rows {
					copy(l.b.row(row/out*l.width + l.targets[i].Column + row%out)[i*k.rank:], b.row(row))
				}
			}
			test(c, l)
		})
	}
}

// byCopy multiplies each copy's rows of m with its B.
func (l adapters) byCopy(m matrix, cols int, multiply func(a, b matrix) matrix) matrix {
	result := zeros(m.rows, cols)
	for i := range l.Copies {
		copy(result.part(i, l.Copies).data, multiply(m.part(i, l.Copies), l.b.part(i, l.Copies)).data)
	}
	return result
}

func testAdapt(s *suite) {
	s.tryAdapters(func(c *trial, l adapters) {
		y, u := c.input(c.precision, zeros(l.x.Rows, l.width)).written(), c.output(c.precision, l.x.Rows, l.b.cols)
		c.do(func() { c.d.Adapt(y.Tensor, u.Tensor, l.x.Tensor, l.LoRA, l.targets) })
		c.expectStaged("u", u, shrink(l.x.values, l.a, l.mask, l.Copies, float64(l.Scale)))
		c.expect("y", y, l.byCopy(u.decode(u.after), l.width, productT))
	})
}

func testAdaptBackward(s *suite) {
	for _, withInput := range []bool{true, false} {
		s.tryAdapters(func(c *trial, l adapters) {
			dx := &buffer{}
			if withInput {
				dx = c.output(c.precision, l.x.Rows, l.x.Cols)
			}
			dA := c.contiguous(device.F32, normal(c.rng, l.a.rows, l.a.cols, 1)).written()
			du, dy := c.output(c.precision, l.x.Rows, l.b.cols), c.random(l.x.Rows, l.width)
			c.do(func() { c.d.AdaptBackward(dx.Tensor, dA.Tensor, du.Tensor, dy.Tensor, l.x.Tensor, l.LoRA, l.targets) })
			c.expect("du", du, l.byCopy(dy.values, l.b.cols, product))
			wantX, wantA := shrinkBackward(du.decode(du.after), l.x.values, l.a, l.mask, l.Copies, float64(l.Scale))
			c.expectStaged("dA", dA, dA.values.plus(wantA))
			if withInput {
				c.expectWithin("dx", dx, wantX, magnitude(wantX).masked(l.mask).times(c.stagedError()))
			}
		})
	}
}
