package devicetest

import (
	"slices"

	"github.com/ndlora/ndl/device"
)

// testRepeat runs attention on ever other documents, with Repeat and without.
func testRepeat(s *suite) {
	layouts := [][]device.Piece{
		documents(72), documents(70, 2), documents(1, 40, 31), documents(5, 5, 5, 57), documents(72),
		slices.Repeat(documents(1, 1, 2), 18), documents(3, 69), documents(36, 36), documents(9, 20), documents(28, 1), documents(29),
	}
	shape := attention{streams: 1, heads: 2, kvHeads: 1, size: 16, prefix: 3, pieces: layouts[0]}
	s.tryAttentions([]attention{shape}, 1, func(c *trial, call *attending) {
		dOut, dQKV := c.random(call.out.Rows, call.out.Cols), c.output(c.precision, call.qkv.Rows, call.qkv.Cols)
		dK := c.contiguous(device.F32, zeros(shape.prefix, call.size))
		dV := c.contiguous(device.F32, zeros(shape.prefix, call.size))
		angles := c.input(device.F32, normal(c.rng, 72, call.size, 1))
		work := func(tokens device.Tokens) {
			top := func(b *buffer) device.Tensor { return b.Slice(0, tokens.Len()) }
			a := device.Attention{
				Heads: call.heads, KVHeads: call.kvHeads, HeadDim: call.size, Tokens: tokens,
				PrefixK: call.prefixK.Tensor, PrefixV: call.prefixV.Tensor,
			}
			c.d.Rotate(top(call.qkv), angles.Tensor, tokens, false)
			c.d.Attend(top(call.out), top(call.lse), top(call.qkv), a)
			c.d.AttendBackward(top(dQKV), dK.Tensor, dV.Tensor, top(dOut), top(call.out), top(call.lse), top(call.qkv), a)
		}
		for i, pieces := range layouts {
			repeated := c.execute(func() {
				tokens := c.d.Arrange(pieces)
				c.d.Repeat(c, tokens, func() { work(tokens) })
			})
			if plain := c.execute(func() { work(c.d.Arrange(pieces)) }); !slices.EqualFunc(repeated, plain, slices.Equal) {
				c.errorf("layout %d has other bits under Repeat", i)
			}
		}
	})
}

// testAside has both sides use what a device may share among its operations: products and column sums.
func testAside(s *suite) {
	s.try("two chains", func(c *trial) {
		const n = 40
		source, x := c.random(n, n), c.output(c.precision, n, n)
		var squares, sums [2]*buffer
		for i := range 2 {
			squares[i], sums[i] = c.output(device.F32, n, n), c.input(device.F32, zeros(1, n)).written()
		}
		chain := func(i int) {
			c.d.MatMul(squares[i].Tensor, x.Tensor, x.Tensor, device.Product{Scale: 1})
			c.d.SumRows(sums[i].Tensor, squares[i].Tensor, device.Tensor{})
		}
		c.do(func() {
			c.d.Copy(x.Tensor, source.Tensor)
			c.d.Aside(func() { chain(0) })
			chain(1)
			c.d.Rejoin()
			c.d.Add(sums[1].Tensor, sums[0].Tensor)
		})
		c.expect("the square", squares[0], product(source.values, source.values))
		c.expectExact("the sum of both", sums[1], sums[0].decode(sums[0].after).times(2))
	})
}
