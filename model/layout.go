package model

import (
	"fmt"
	"slices"

	"github.com/ndlora/ndl/device"
)

// flatWidth is the row length at which the flat vector is seen as a matrix.
const flatWidth = 1024

// layout places every trainable tensor in one flat vector, so that one call clears,
// sums or updates them all. Checkpoints store that vector: to change the layout is to
// change their format.
type layout struct {
	params []param
	blocks []blockLayout
	below  []int // for each layer from 0 to L, the rows of the flat matrix that hold values of lower blocks

	hidden, gate         slot // the aggregator's weights
	hiddenBias, gateBias slot

	decayed int // the values before this index decay; the biases follow
	size    int // a multiple of flatWidth; the gaps hold zeros
}

// slot is a matrix within the flat vector. The zero slot stands for none.
type slot struct{ offset, rows, cols int }

type blockLayout struct {
	loras            [sites]loraLayout
	prefixK, prefixV slot // [P·K·prefix, h]
}

// loraLayout holds the adapters of one site. Their As are stacked, since they read one input.
type loraLayout struct {
	a     slot // [copies·len(parts)·r, in]
	parts []loraPart
}

type loraPart struct {
	b      slot // [copies·out, r]
	column int  // where its output starts among the site's
}

// param is a tensor of adapter.safetensors. Its values lie in the flat vector as
// shape[0] equal runs, stride apart.
type param struct {
	name           string
	shape          []int
	offset, stride int
}

func newLayout(c Config, s Settings) *layout {
	l := &layout{blocks: make([]blockLayout, c.Layers), below: []int{0}}
	for i := range l.blocks {
		b := &l.blocks[i]
		for site, linears := range c.fused() {
			b.loras[site] = l.addLoRA(i, linears, s)
		}
		if s.prefix() > 0 {
			b.prefixK = l.add(fmt.Sprintf("layers.%d.prefix_k", i), s.Streams, c.KVHeads, s.Prefix, c.HeadDim)
			b.prefixV = l.add(fmt.Sprintf("layers.%d.prefix_v", i), s.Streams, c.KVHeads, s.Prefix, c.HeadDim)
		}
		l.below = append(l.below, (l.size+flatWidth-1)/flatWidth)
	}
	if s.Streams > 1 {
		l.hidden = l.add("aggregator.hidden.weight", c.Hidden, s.Streams*c.Hidden)
		l.gate = l.add("aggregator.gate.weight", s.Streams, c.Hidden)
	}
	l.decayed = l.align(flatWidth)
	if s.Streams > 1 {
		l.hiddenBias = l.add("aggregator.hidden.bias", c.Hidden)
		l.gateBias = l.add("aggregator.gate.bias", s.Streams)
	}
	l.align(flatWidth)
	return l
}

func (l *layout) addLoRA(layer int, linears []Linear, s Settings) loraLayout {
	targets := 0
	for _, linear := range linears {
		if slices.Contains(s.Targets, linear.Name) {
			targets++
		}
	}
	copies, in := s.copies(), linears[0].In
	lora := loraLayout{a: l.reserve(copies*targets*s.Rank, in)}
	for i, linear := range linears {
		if !slices.Contains(s.Targets, linear.Name) {
			continue
		}
		stem := fmt.Sprintf("layers.%d.%s.", layer, linear.Name)
		offset := lora.a.offset + len(lora.parts)*s.Rank*in
		l.params = append(l.params, param{stem + "lora_a", []int{copies, s.Rank, in}, offset, targets * s.Rank * in})
		lora.parts = append(lora.parts, loraPart{l.add(stem+"lora_b", copies, linear.Out, s.Rank), outputs(linears[:i])})
	}
	return lora
}

// copies is how many pairs of A and B each target has.
func (s Settings) copies() int {
	if s.SharedLoRA {
		return 1
	}
	return s.Streams
}

// add places a tensor whole, as a matrix whose rows are its last dimension.
func (l *layout) add(name string, shape ...int) slot {
	cols := shape[len(shape)-1]
	s := l.reserve(product(shape)/cols, cols)
	l.params = append(l.params, param{name, shape, s.offset, product(shape[1:])})
	return s
}

func (l *layout) reserve(rows, cols int) slot {
	s := slot{l.align(128), rows, cols} // 256 bytes of bf16, which tensor cores like
	l.size += rows * cols
	return s
}

func (l *layout) align(n int) int {
	l.size = (l.size + n - 1) / n * n
	return l.size
}

// in is the slot's view of a flat tensor.
func (s slot) in(flat device.Tensor) device.Tensor {
	if s.rows == 0 || flat.Absent() {
		return device.Tensor{}
	}
	return flat.Reshape(1, flat.Len()).Columns(s.offset, s.rows*s.cols).Reshape(s.rows, s.cols)
}

// runs are the stretches of a flat vector that hold the tensor, in order.
func (p param) runs(flat []float32) [][]float32 {
	runs := make([][]float32, p.shape[0])
	for i := range runs {
		runs[i] = flat[p.offset+i*p.stride:][:product(p.shape[1:])]
	}
	return runs
}

// Trainable is the number of values that a run trains.
func Trainable(c Config, s Settings) int {
	total := 0
	for _, p := range newLayout(c, s).params {
		total += product(p.shape)
	}
	return total
}

// FlatSize is the length of Adapter.Values and of each vector of a State.
func FlatSize(c Config, s Settings) int { return newLayout(c, s).size }

// Stretch is a run of the flat gradient's values, which is finished once the backward pass has
// come down to a layer.
type Stretch struct {
	Range
	Layer int
}

// Stretches cuts the flat gradient at some layers, from the highest down to 0.
func Stretches(c Config, s Settings, layers []int) []Stretch {
	l := newLayout(c, s)
	stretches, end := make([]Stretch, len(layers)), l.size
	for i, layer := range layers {
		first := l.below[layer] * flatWidth
		stretches[i], end = Stretch{Range{first, end - first}, layer}, first
	}
	return stretches
}
