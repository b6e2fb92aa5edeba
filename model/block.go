package model

import "github.com/ndlora/ndl/device"

// pass is a device, with what all blocks share in one trip through them.
type pass struct {
	device.Device
	eps       float32
	angles    device.Tensor
	attention device.Attention // without a layer's prefix and cache
	dropout   float32
	dice      device.Tensor // dropout's keys
}

func (m *Model) pass(pieces []device.Piece) *pass {
	c := m.Config
	return &pass{
		Device: m.Device, eps: float32(c.Eps), angles: m.angles,
		attention: device.Attention{Heads: c.Heads, KVHeads: c.KVHeads, HeadDim: c.HeadDim, Tokens: m.Device.Arrange(pieces)},
	}
}

func (d *pass) dropping(l device.LoRA) device.LoRA {
	l.Dropout.Rate, l.Dropout.Keys = d.dropout, d.dice
	return l
}

// block is one decoder layer, bound to the adapters of some streams.
type block struct {
	*frozenBlock
	qkv, out, gateUp, down projection
	prefixK, prefixV       device.Tensor // [S·K·prefix, h], or absent
	gradK, gradV           device.Tensor
	cache                  device.Tensor // only when decoding
	first                  bool          // nothing below it learns, so its input needs no gradient
}

func (m *Model) bind(streams Range) []block {
	blocks := make([]block, m.Config.Layers)
	for i := range blocks {
		l, all := m.layout.blocks[i], m.Settings.Streams
		blocks[i] = block{
			frozenBlock: &m.blocks[i], first: i == 0,
			qkv: m.projection(i, siteQKV, streams), out: m.projection(i, siteOut, streams),
			gateUp: m.projection(i, siteGateUp, streams), down: m.projection(i, siteDown, streams),
			prefixK: streams.of(l.prefixK.in(m.working), all), gradK: streams.of(l.prefixK.in(m.grad), all),
			prefixV: streams.of(l.prefixV.in(m.working), all), gradV: streams.of(l.prefixV.in(m.grad), all),
		}
	}
	return blocks
}

// forward computes h = x + Attn(Norm(x)), then y = h + MLP(Norm(h)). It leaves in a
// everything that backward reads; with y absent, that is all it does.
func (b *block) forward(d *pass, a *acts, y, x device.Tensor) {
	d.RMSNorm(a.n1, x, b.attnNorm, d.eps)
	b.qkv.forward(d, a, a.qkv, a.n1, device.Tensor{})
	b.position(d, a)
	d.Attend(a.att, a.lse, a.qkv, b.attention(d))
	b.out.forward(d, a, a.h, a.att, x)
	d.RMSNorm(a.n2, a.h, b.mlpNorm, d.eps)
	d.SwiGLU(a.mid, a.gateUp, a.n2, b.gateUp.weight, b.gateUp.terms(d, a, a.gateUp, a.n2, device.Tensor{}))
	if !y.Absent() {
		b.down.forward(d, a, y, a.mid, a.h)
	} else if b.down.lora != nil {
		b.down.shrink(d, a, a.mid)
	}
}

// backward turns g.res from dL/dy into dL/dx, and adds to the adapters' gradients.
func (b *block) backward(d *pass, a *acts, g *grads, x device.Tensor) {
	d.SwiGLUBackward(g.gateUp, g.mid, g.res, a.gateUp, b.down.weight, b.down.termsBackward(d, a, g, g.mid, g.res, a.mid))
	b.gateUp.backward(d, a, g, g.norm, g.gateUp, a.n2)
	d.RMSNormBackward(g.res, g.norm, a.h, b.mlpNorm, d.eps) // g.res is now dL/dh
	b.out.backward(d, a, g, g.att, g.res, a.att)
	d.AttendBackward(g.qkv, b.gradK, b.gradV, g.att, a.att, a.lse, a.qkv, b.attention(d))
	b.positionBackward(d, a, g)
	if b.first {
		b.qkv.backward(d, a, g, device.Tensor{}, g.qkv, a.n1)
		return
	}
	b.qkv.backward(d, a, g, g.norm, g.qkv, a.n1)
	d.RMSNormBackward(g.res, g.norm, x, b.attnNorm, d.eps)
}

// position rotates queries and keys in place, after normalising each head if the model does.
func (b *block) position(d *pass, a *acts) {
	qk := d.queriesAndKeys(a.qkv)
	if !b.queryNorm.Absent() {
		d.Copy(a.rawQK, qk)
		d.RMSNorm(d.queries(qk), d.queries(a.rawQK), b.queryNorm, d.eps)
		d.RMSNorm(d.keys(qk), d.keys(a.rawQK), b.keyNorm, d.eps)
	}
	d.Rotate(qk, d.angles, d.attention.Tokens, false)
}

func (b *block) positionBackward(d *pass, a *acts, g *grads) {
	qk := d.queriesAndKeys(g.qkv)
	d.Rotate(qk, d.angles, d.attention.Tokens, true)
	if !b.queryNorm.Absent() {
		d.Copy(g.normedQK, qk)
		d.Zero(qk)
		d.RMSNormBackward(d.queries(qk), d.queries(g.normedQK), d.queries(a.rawQK), b.queryNorm, d.eps)
		d.RMSNormBackward(d.keys(qk), d.keys(g.normedQK), d.keys(a.rawQK), b.keyNorm, d.eps)
	}
}

func (b *block) attention(d *pass) device.Attention {
	a := d.attention
	a.PrefixK, a.PrefixV, a.Cache = b.prefixK, b.prefixV, b.cache
	return a
}

// heads is the view of n heads from head first.
func (d *pass) heads(t device.Tensor, first, n int) device.Tensor {
	return t.Columns(first*d.attention.HeadDim, n*d.attention.HeadDim)
}

func (d *pass) queries(t device.Tensor) device.Tensor { return d.heads(t, 0, d.attention.Heads) }

func (d *pass) keys(t device.Tensor) device.Tensor {
	return d.heads(t, d.attention.Heads, d.attention.KVHeads)
}

func (d *pass) queriesAndKeys(t device.Tensor) device.Tensor {
	return d.heads(t, 0, d.attention.Heads+d.attention.KVHeads)
}
