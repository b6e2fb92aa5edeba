package cpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
)

// rig is a device with random tensors on it.
type rig struct {
	device.Device
	tb testing.TB
}

func open(tb testing.TB, precision device.Type) rig {
	tb.Helper()
	d, err := cpu.Open(precision)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { d.Close() })
	return rig{d, tb}
}

// noise is n elements, the same for every call with that n.
func noise(t device.Type, n int) []byte {
	random, values := rand.New(rand.NewPCG(uint64(n), 1)), make([]float32, min(n, 10007))
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	raw, period := make([]byte, n*t.Size()), device.Raw(values)
	if t != device.I32 {
		period = device.Encode(t, values)
	}
	for i := 0; i < len(raw); i += len(period) {
		copy(raw[i:], period)
	}
	return raw
}

func (d rig) typed(t device.Type, rows, cols int) device.Tensor {
	var x device.Tensor
	if _, err := device.Allocate(d, func(a *device.Arena) { x = a.New(t, rows, cols) }); err != nil {
		d.tb.Fatal(err)
	}
	d.Write(x, noise(t, rows*cols))
	return x
}

func (d rig) tensor(rows, cols int) device.Tensor { return d.typed(d.Precision(), rows, cols) }

func (d rig) weight(out, in int, gated bool) device.Weight {
	w, err := d.Freeze(noise(d.Precision(), out*in), out, in, gated)
	if err != nil {
		d.tb.Fatal(err)
	}
	return w
}

// operation is a call on tensors of its own, and its count of multiply-adds.
type operation struct {
	name     string
	products int
	run      func()
	results  []device.Tensor
}

// layer is the operations of training a decoder like Qwen2.5-0.5B's.
func (d rig) layer(streams, tokens, heads, inner, vocabulary int) []operation {
	const size, kvHeads, prefix, rank = 64, 2, 48, 48
	n, width, fused, slice := streams*tokens, heads*size, (heads+2*kvHeads)*size, min(tokens, 256)
	x, y, dx, qkv, dQKV := d.tensor(n, width), d.tensor(n, width), d.tensor(n, width), d.tensor(n, fused), d.tensor(n, fused)
	mid, gateUp, dGateUp := d.tensor(n, inner), d.tensor(n, 2*inner), d.tensor(n, 2*inner)
	wQKV, wGateUp, wDown := d.weight(fused, width, false), d.weight(2*inner, width, true), d.weight(width, inner, false)
	head, logits, scores := d.weight(vocabulary, width, false), d.tensor(slice, vocabulary), d.typed(device.F32, slice, 3)
	targets, bias, gain := d.typed(device.I32, slice, 1), d.tensor(1, fused), d.typed(device.F32, 1, width)
	d.Zero(targets)
	u, b := d.tensor(n, rank), d.tensor(streams*width, rank/3)
	dA, dB := d.typed(device.F32, streams*rank, width), d.typed(device.F32, streams*width, rank/3)
	lora := device.LoRA{A: d.tensor(streams*rank, width), Copies: streams, Scale: 2, Dropout: device.Dropout{Rate: 0.1, Keys: d.typed(device.I32, n, 1)}}
	uq, q, each := u.Columns(0, rank/3), dQKV.Columns(0, width), device.Product{Scale: 1, Batch: streams}
	across, down := each, each
	across.TransB, down.TransA = true, true
	prefixRows := streams * kvHeads * prefix
	lse, dPrefixK, dPrefixV := d.typed(device.F32, n, heads), d.typed(device.F32, prefixRows, size), d.typed(device.F32, prefixRows, size)
	attention := device.Attention{
		Heads: heads, KVHeads: kvHeads, HeadDim: size, Tokens: d.Arrange([]device.Piece{{Len: tokens}}),
		PrefixK: d.tensor(prefixRows, size), PrefixV: d.tensor(prefixRows, size),
	}
	d.Attend(y, lse, qkv, attention)
	seen, angles := n*width*(prefix+tokens/2), d.typed(device.F32, tokens, size)
	op := func(name string, products int, run func(), results ...device.Tensor) operation {
		return operation{name, products, run, results}
	}
	return []operation{
		op("Attend", 2*seen, func() { d.Attend(y, lse, qkv, attention) }, y),
		op("AttendBackward", 5*seen, func() { d.AttendBackward(dQKV, dPrefixK, dPrefixV, x, y, lse, qkv, attention) }, dQKV, dPrefixK, dPrefixV),
		op("QKV", n*width*fused, func() { d.Project(dQKV, x, wQKV, device.Terms{Bias: bias}) }, dQKV),
		op("QKVBackward", n*width*fused, func() { d.ProjectBackward(dx, qkv, wQKV, true) }, dx),
		op("SwiGLU", 2*n*width*inner, func() { d.SwiGLU(mid, dGateUp, x, wGateUp, device.Terms{}) }, mid, dGateUp),
		op("GateUpBackward", 2*n*width*inner, func() { d.ProjectBackward(dx, gateUp, wGateUp, false) }, dx),
		op("Down", n*width*inner, func() { d.Project(dx, mid, wDown, device.Terms{Residual: x}) }, dx),
		op("SwiGLUBackward", n*width*inner, func() { d.SwiGLUBackward(dGateUp, mid, x, gateUp, wDown, false) }, dGateUp),
		op("Head", slice*width*vocabulary, func() { d.Project(logits, x.Slice(0, slice), head, device.Terms{}) }, logits),
		op("HeadBackward", slice*width*vocabulary, func() { d.ProjectBackward(dx.Slice(0, slice), logits, head, false) }, dx),
		op("CrossEntropy", 0, func() { d.CrossEntropy(scores, logits, targets, 1) }, scores, logits),
		op("Shrink", n*width*rank, func() { d.Shrink(u, x, lora) }, u),
		op("ShrinkBackward", 2*n*width*rank, func() { d.ShrinkBackward(dx, dA, u, x, lora) }, dx, dA),
		op("Expand", n*width*rank/3, func() { d.MatMul(q, uq, b, across) }, dQKV),
		op("ExpandBackward", 2*n*width*rank/3, func() { d.MatMul(dB, q, uq, down); d.MatMul(uq, q, b, each) }, dB, u),
		op("RMSNorm", 0, func() { d.RMSNorm(dx, x, gain, 1e-6) }, dx),
		op("RMSNormBackward", 0, func() { d.RMSNormBackward(dx, y, x, gain, 1e-6) }, dx),
		op("Rotate", 0, func() { d.Rotate(q, angles, attention.Tokens, false) }, dQKV),
	}
}
