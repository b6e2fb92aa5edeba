package model

import (
	"fmt"
	"runtime/debug"

	"github.com/ndlora/ndl/device"
)

// Backbone is a frozen decoder on a device. It lives until the device is closed.
type Backbone struct {
	Config Config
	Device device.Device

	embedding, head device.Weight // [V, d]
	finalNorm       device.Tensor // F32 [1, d]
	blocks          []frozenBlock
}

type frozenBlock struct {
	attnNorm, mlpNorm  device.Tensor // F32 [1, d]
	queryNorm, keyNorm device.Tensor // F32 [1, h], or absent
	weights            [sites]device.Weight
	biases             [sites]device.Tensor // [1, out], or absent
}

// gain ties a norm's name in a checkpoint to its place in a block.
type gain struct {
	name   string
	width  int
	tensor *device.Tensor
}

func (c Config) norms(layer int, b *frozenBlock) []gain {
	gains := []gain{
		{blockPath(layer, "input_layernorm.weight"), c.Hidden, &b.attnNorm},
		{blockPath(layer, "post_attention_layernorm.weight"), c.Hidden, &b.mlpNorm},
	}
	if c.normsHeads() {
		gains = append(gains,
			gain{blockPath(layer, "self_attn.q_norm.weight"), c.HeadDim, &b.queryNorm},
			gain{blockPath(layer, "self_attn.k_norm.weight"), c.HeadDim, &b.keyNorm})
	}
	return gains
}

// Load copies a model to a device, fusing q, k and v, and gate and up.
func Load(d device.Device, p *Pretrained) (*Backbone, error) {
	c := p.Config
	net := &Backbone{Config: c, Device: d, blocks: make([]frozenBlock, c.Layers)}
	if _, err := device.Allocate(d, net.cutVectors); err != nil {
		return nil, err
	}
	l := loader{d: d, from: p, shapes: c.tensors()}
	net.embedding = l.freeze(c.Vocab, c.Hidden, false, embeddingName)
	net.head = net.embedding
	if !c.Tied {
		net.head = l.freeze(c.Vocab, c.Hidden, false, headName)
	}
	l.fill(net.finalNorm, finalNormName)
	for i := range net.blocks {
		l.block(i, &net.blocks[i])
	}
	if l.err != nil {
		return nil, fmt.Errorf("loading the model: %w", l.err)
	}
	l.buffer = nil
	debug.FreeOSMemory() // the buffer held the largest matrix
	return net, d.Sync()
}

func (net *Backbone) cutVectors(a *device.Arena) {
	c := net.Config
	net.finalNorm = a.New(device.F32, 1, c.Hidden)
	for i := range net.blocks {
		b := &net.blocks[i]
		for _, g := range c.norms(i, b) {
			*g.tensor = a.New(device.F32, 1, g.width)
		}
		for s, linears := range c.fused() {
			if linears[0].Bias {
				b.biases[s] = a.New(net.Device.Precision(), 1, outputs(linears))
			}
		}
	}
}

func outputs(linears []Linear) int {
	out := 0
	for _, l := range linears {
		out += l.Out
	}
	return out
}

// loader moves tensors to a device through one buffer, and holds its first error.
type loader struct {
	d      device.Device
	from   *Pretrained
	shapes map[string][]int
	buffer []byte
	err    error
}

func (l *loader) block(i int, b *frozenBlock) {
	for _, g := range l.from.Config.norms(i, b) {
		l.fill(*g.tensor, g.name)
	}
	for s, linears := range l.from.Config.fused() {
		var weights, biases []string
		for _, linear := range linears {
			weights, biases = append(weights, linear.Path(i)+".weight"), append(biases, linear.Path(i)+".bias")
		}
		b.weights[s] = l.freeze(outputs(linears), linears[0].In, site(s) == siteGateUp, weights...)
		if !b.biases[s].Absent() {
			l.fill(b.biases[s], biases...)
		}
	}
}

func (l *loader) freeze(out, in int, gated bool, names ...string) (w device.Weight) {
	if l.stack(l.d.Precision(), names) {
		w, l.err = l.d.Freeze(l.buffer, out, in, gated)
	}
	return w
}

func (l *loader) fill(t device.Tensor, names ...string) {
	if l.stack(t.Type, names) {
		l.d.Write(t, l.buffer)
	}
}

// stack reads tensors into the buffer, one after another, and reports whether all is well.
func (l *loader) stack(t device.Type, names []string) bool {
	ends := []int{0}
	for i, name := range names {
		ends = append(ends, ends[i]+product(l.shapes[name])*t.Size())
	}
	size := ends[len(names)]
	if size > cap(l.buffer) {
		l.buffer = make([]byte, size) // growing it would clear it, on one core
	}
	l.buffer = l.buffer[:size]
	for i := 0; i < len(names) && l.err == nil; i++ {
		l.err = l.from.fill(l.buffer[ends[i]:ends[i+1]], t, names[i])
	}
	return l.err == nil
}
