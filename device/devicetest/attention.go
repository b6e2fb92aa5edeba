package devicetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ndlora/ndl/device"
)

// documents are pieces that each start at position 0.
func documents(lengths ...int) []device.Piece {
	pieces := make([]device.Piece, len(lengths))
	for i, n := range lengths {
		pieces[i].Len = n
	}
	return pieces
}

func testRotate(s *suite) {
	pieces := []device.Piece{{Len: 35}, {Len: 1, Position: 49}, {Len: 1}, {Len: 6, Position: 17}}
	for _, k := range []struct{ streams, heads, size int }{{1, 1, 8}, {3, 5, 16}, {2, 3, 64}, {1, 2, 80}, {2, 1, 128}} {
		for _, inverse := range []bool{false, true} {
			s.try(fmt.Sprintf("%+v, inverse %t", k, inverse), func(c *trial) {
				size := c.headSize(k.size)
				angles := c.input(device.F32, build(50, size, func(position, j int) float64 {
					angle := float64(position) * math.Pow(100, -2*float64(j%(size/2))/float64(size))
					if j < size/2 {
						return math.Cos(angle)
					}
					return math.Sin(angle)
				}))
				x := c.random(attention{streams: k.streams, pieces: pieces}.rows(), k.heads*size).written()
				c.do(func() { c.d.Rotate(x.Tensor, angles.Tensor, c.d.Arrange(pieces), inverse) })
				c.expect("x", x, rotate(x.values, angles.values, pieces, inverse))
			})
		}
	}
}

var attentions = []attention{
	{streams: 1, heads: 1, kvHeads: 1, size: 16, pieces: documents(1, 2)},
	{streams: 2, heads: 4, kvHeads: 2, size: 16, prefix: 3, pieces: slices.Repeat(documents(1, 5, 2, 1, 9, 3, 17), 3)},
	{streams: 1, heads: 2, kvHeads: 1, size: 16, pieces: documents(270, 3)},
	{streams: 2, heads: 3, kvHeads: 1, size: 64, prefix: 48, pieces: documents(7, 131, 1)},
	{streams: 1, heads: 2, kvHeads: 2, size: 64, pieces: documents(64, 65, 15)},
	{streams: 1, heads: 7, kvHeads: 1, size: 64, prefix: 1, pieces: documents(33)},
	{streams: 1, heads: 2, kvHeads: 1, size: 80, prefix: 70, pieces: documents(67, 4)},
	{streams: 2, heads: 1, kvHeads: 1, size: 80, pieces: documents(2, 35)},
	{streams: 1, heads: 4, kvHeads: 2, size: 128, prefix: 5, pieces: documents(3, 37)},
	{streams: 1, heads: 2, kvHeads: 1, size: 128, pieces: documents(97, 2)},
	// Heads that do not fill a tensor core's 16 columns.
	{streams: 2, heads: 3, kvHeads: 1, size: 24, prefix: 2, pieces: documents(70, 3)},
	{streams: 1, heads: 2, kvHeads: 2, size: 120, prefix: 2, pieces: documents(67, 3)},
}

// attending holds the buffers of a call to Attend.
type attending struct {
	attention
	out, lse, qkv, prefixK, prefixV, cache *buffer
}

// tryAttentions runs a case on each shape, with random inputs of the given deviation.
func (s *suite) tryAttentions(shapes []attention, deviation float64, test func(*trial, *attending)) {
	for i, a := range shapes {
		a.size = s.headSize(a.size)
		name := fmt.Sprintf("shape %d (%d streams, %d/%d heads of %d, prefix %d), deviation %v",
			i, a.streams, a.heads, a.kvHeads, a.size, a.prefix, deviation)
		s.try(name, func(c *trial) {
			call := attending{attention: a, prefixK: &buffer{}, prefixV: &buffer{}, cache: &buffer{}}.over(c, a.pieces, deviation)
			if rows := a.streams * a.kvHeads * a.prefix; rows > 0 {
				call.prefixK = c.contiguous(c.precision, normal(c.rng, rows, a.size, deviation))
				call.prefixV = c.contiguous(c.precision, normal(c.rng, rows, a.size, deviation))
			}
			test(c, call)
		})
	}
}

// over is a call with the same heads, prefix and cache, on random tokens of its own.
func (call attending) over(c *trial, pieces []device.Piece, deviation float64) *attending {
	call.pieces = pieces
	call.out = c.output(c.precision, call.rows(), call.heads*call.size)
	call.lse = c.contiguous(device.F32, filled(call.rows(), call.heads, math.NaN())).written()
	call.qkv = c.input(c.precision, normal(c.rng, call.rows(), (call.heads+2*call.kvHeads)*call.size, deviation))
	return &call
}

// attend runs Attend and returns its argument, for the backward pass.
func (call *attending) attend(d device.Device) device.Attention {
	a := device.Attention{
		Heads: call.heads, KVHeads: call.kvHeads, HeadDim: call.size, Tokens: d.Arrange(call.pieces),
		PrefixK: call.prefixK.Tensor, PrefixV: call.prefixV.Tensor, Cache: call.cache.Tensor,
	}
	d.Attend(call.out.Tensor, call.lse.Tensor, call.qkv.Tensor, a)
	return a
}

func (call *attending) operands() operands {
	return operands{qkv: call.qkv.values, prefixK: call.prefixK.values, prefixV: call.prefixV.values}
}

func testAttend(s *suite) {
	test := func(c *trial, call *attending) {
		c.do(func() {
			if n := call.attend(c.d).Tokens.Len(); n != call.rows()/call.streams {
				c.errorf("Tokens.Len is %d, want %d", n, call.rows()/call.streams)
			}
		})
		c.expectStaged("out", call.out, call.forward(call.operands()))
	}
	s.tryAttentions(attentions, 1, test)
	// Some scores pass 88, where a softmax that keeps its largest one in overflows.
	s.tryAttentions(attentions[1:3], 5, test)
}

func testAttendCached(s *suite) {
	const stored, spare, slots = 150, 232, 260 // the first slots are filled before the call
	decoding := []device.Piece{
		{Len: 1, Slot: 150},
		{Len: 1, Slot: 259, Past: []device.Span{{Start: 0, Len: 150}}},
		{Len: 1, Slot: 170, Past: []device.Span{{Start: 3, Len: 65}, {Start: 140, Len: 1}, {Start: 90, Len: 17}}},
	}
	// A context and its continuations in one call, the first of them ahead of the context.
	shared := []device.Span{{Start: 10, Len: 37}, {Start: 155, Len: 70}}
	scoring := []device.Piece{
		{Len: 3, Slot: 240, Past: shared},
		{Len: 70, Slot: 155, Past: shared[:1]},
		{Len: 1, Slot: 230, Past: shared},
		{Len: 9, Slot: 250},
	}
	s.tryAttentions([]attention{
		{streams: 1, heads: 4, kvHeads: 2, size: 16, pieces: decoding},
		{streams: 2, heads: 7, kvHeads: 1, size: 64, prefix: 48, pieces: decoding},
		{streams: 1, heads: 2, kvHeads: 2, size: 128, prefix: 2, pieces: decoding},
		{streams: 3, heads: 4, kvHeads: 2, size: 16, prefix: 3, pieces: scoring},
		{streams: 1, heads: 3, kvHeads: 1, size: 64, pieces: scoring},
		{streams: 1, heads: 1, kvHeads: 1, size: 80, prefix: 5, pieces: scoring},
	}, 1, func(c *trial, call *attending) {
		// The layout is the device's own, so one call fills the cache, and another shows what this one stored.
		call.cache = c.contiguous(c.precision, filled(call.streams*slots, 2*call.kvHeads*call.size, math.NaN())).written()
		audit := []device.Piece{{Len: 1, Slot: spare, Past: []device.Span{{Len: stored}}}}
		for i, p := range call.pieces {
			audit = append(audit, device.Piece{Len: 1, Slot: spare + 1 + i, Past: []device.Span{{Start: p.Slot, Len: p.Len}}})
		}
		calls := []*attending{call.over(c, []device.Piece{{Len: stored}}, 1), call, call.over(c, audit, 1)}
		c.do(func() {
			for _, call := range calls {
				call.attend(c.d)
			}
		})
		cache := call.cache.values
		for i, call := range calls {
			x := call.operands()
			cache = call.store(cache, x.qkv)
			x.cache = cache
			c.expectStaged(fmt.Sprint("out of call ", i), call.out, call.forward(x))
		}
	})
}

func testAttendBackward(s *suite) {
	s.tryAttentions(attentions, 1, func(c *trial, call *attending) {
		dQKV, dOut := c.output(c.precision, call.rows(), call.qkv.Cols), c.random(call.rows(), call.out.Cols)
		dPrefixK, dPrefixV := &buffer{}, &buffer{}
		if call.prefix > 0 {
			dPrefixK = c.contiguous(device.F32, normal(c.rng, call.prefixK.Rows, call.size, 0.3)).written()
			dPrefixV = c.contiguous(device.F32, normal(c.rng, call.prefixV.Rows, call.size, 0.3)).written()
		}
		c.do(func() {
			a := call.attend(c.d)
			c.d.AttendBackward(dQKV.Tensor, dPrefixK.Tensor, dPrefixV.Tensor, dOut.Tensor,
				call.out.Tensor, call.lse.Tensor, call.qkv.Tensor, a)
		})
		want := call.backward(dOut.values, call.operands())
		c.expectStaged("dQKV", dQKV, want.qkv)
		if call.prefix > 0 {
			c.expectStaged("dPrefixK", dPrefixK, dPrefixK.values.plus(want.prefixK))
			c.expectStaged("dPrefixV", dPrefixV, dPrefixV.values.plus(want.prefixV))
		}
	})
}
