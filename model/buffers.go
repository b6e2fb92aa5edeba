package model

import "github.com/ndlora/ndl/device"

// acts are what a block's forward pass computes between its input and its output.
// All have S·N rows.
type acts struct {
	n1, n2 device.Tensor        // d columns: the two norms' outputs
	qkv    device.Tensor        // (H+2K)·h, rotated
	rawQK  device.Tensor        // (H+K)·h, before the heads' norms; absent if there are none
	att    device.Tensor        // H·h
	lse    device.Tensor        // F32, H
	h      device.Tensor        // d: the stream after attention
	gateUp device.Tensor        // 2·inner
	mid    device.Tensor        // inner
	u      [sites]device.Tensor // r for each target of the site; absent if it has none
}

// grads are the gradients of acts, which all blocks share.
type grads struct {
	res                      device.Tensor // of the residual stream
	norm, qkv, normedQK, att device.Tensor
	gateUp, mid              device.Tensor
	u                        device.Tensor // wide enough for any site
}

// scratch holds the values that only a LoRA's backward pass would read again. Where there
// is no such LoRA all blocks write them here, and the backward pass reuses the room.
type scratch struct{ norm, mid device.Tensor }

func (m *Model) cutScratch(a *device.Arena, rows int) scratch {
	return scratch{a.New(m.precision, rows, m.Config.Hidden), a.New(m.precision, rows, m.Config.Inner)}
}

// loraWidth is the number of columns of a site's u.
func (m *Model) loraWidth(s site) int {
	return len(m.layout.blocks[0].loras[s].parts) * m.Settings.Rank
}

// cutActs cuts one block's activations. With keep, they can serve a backward pass.
func (m *Model) cutActs(arena *device.Arena, shared scratch, keep bool) acts {
	c, rows := m.Config, shared.norm.Rows
	cut := func(cols int) device.Tensor { return arena.New(m.precision, rows, cols) }
	inputOf := func(s site, otherwise device.Tensor) device.Tensor {
		if keep && m.loraWidth(s) > 0 {
			return cut(otherwise.Cols)
		}
		return otherwise
	}
	a := acts{
		n1: inputOf(siteQKV, shared.norm), qkv: cut(c.qkvWidth()),
		att: cut(c.queryWidth()), lse: arena.New(device.F32, rows, c.Heads), h: cut(c.Hidden),
		n2: inputOf(siteGateUp, shared.norm), gateUp: cut(2 * c.Inner), mid: inputOf(siteDown, shared.mid),
	}
	if c.normsHeads() {
		a.rawQK = cut(c.queryWidth() + c.keyWidth())
	}
	for s := range sites {
		if m.loraWidth(s) > 0 {
			a.u[s] = cut(m.loraWidth(s))
		}
	}
	return a
}

func (m *Model) cutGrads(arena *device.Arena, shared scratch) grads {
	c := m.Config
	cut := func(cols int) device.Tensor { return arena.New(m.precision, shared.norm.Rows, cols) }
	g := grads{
		res: cut(c.Hidden), norm: shared.norm, qkv: cut(c.qkvWidth()), att: cut(c.queryWidth()),
		gateUp: cut(2 * c.Inner), mid: shared.mid,
		u: cut(max(m.loraWidth(siteQKV), m.loraWidth(siteOut), m.loraWidth(siteGateUp), m.loraWidth(siteDown))),
	}
	if c.normsHeads() {
		g.normedQK = cut(c.queryWidth() + c.keyWidth())
	}
	return g
}

// top is the view of the first rows, for a batch that does not fill the buffers.
func (a acts) top(rows int) *acts {
	shorten(rows, &a.n1, &a.n2, &a.qkv, &a.rawQK, &a.att, &a.lse, &a.h, &a.gateUp, &a.mid)
	shorten(rows, &a.u[siteQKV], &a.u[siteOut], &a.u[siteGateUp], &a.u[siteDown])
	return &a
}

func (g grads) top(rows int) *grads {
	shorten(rows, &g.res, &g.norm, &g.qkv, &g.normedQK, &g.att, &g.gateUp, &g.mid)
	return &g
}

func shorten(rows int, tensors ...*device.Tensor) {
	for _, t := range tensors {
		*t = t.Slice(0, rows)
	}
}

// Range is a run of consecutive streams, tokens or micro-batches.
type Range struct {
	First int `json:"first"`
	Len   int `json:"len"`
}

// Share is the i-th of n nearly equal runs of total things, the longer ones first.
func Share(total, i, n int) Range {
	each, extra := total/n, total%n
	if i < extra {
		return Range{i * (each + 1), each + 1}
	}
	return Range{i*each + extra, each}
}

// End is the first index after the range.
func (r Range) End() int { return r.First + r.Len }

// of is the range's view of a tensor whose rows are n equal blocks.
func (r Range) of(t device.Tensor, n int) device.Tensor {
	return t.Slice(r.First*(t.Rows/n), r.Len*(t.Rows/n))
}
