package model

import (
	"context"

	"github.com/ndlora/ndl/device"
)

// Streams runs some of a model's streams through its blocks, a micro-batch at a time.
// Its tensors have S·N rows of d, and hold until the next Start.
type Streams struct {
	model     *Model
	streams   Range
	blocks    []block
	recompute int // the lowest blocks keep only their inputs, and run again on the way back

	ids, dice device.Tensor
	states    []device.Tensor // block i reads states[i] and writes states[i+1]
	final     device.Tensor
	acts      []acts
	grads     grads

	pass *pass
	rows int // of the current micro-batch
	next int // Forward or Backward has come to states[next]
}

// NewStreams cuts the memory for some streams. recompute is below the number of layers.
func (m *Model) NewStreams(a *device.Arena, streams Range, recompute int) *Streams {
	c, tokens := m.Config, m.Settings.MicroBatch*m.Settings.SeqLen
	rows := streams.Len * tokens
	shared := m.cutScratch(a, rows)
	s := &Streams{
		model: m, streams: streams, blocks: m.bind(streams), recompute: recompute,
		ids: a.New(device.I32, tokens, 1), dice: a.New(device.I32, rows, 1),
		final: shared.norm, acts: make([]acts, c.Layers), grads: m.cutGrads(a, shared),
	}
	for range c.Layers + 1 {
		s.states = append(s.states, a.New(m.precision, rows, c.Hidden))
	}
	for i := recompute; i < c.Layers; i++ {
		s.acts[i] = m.cutActs(a, shared, true)
	}
	// The top block writes last and is read first, so the recomputed ones can borrow its room.
	for i := range recompute {
		s.acts[i] = s.acts[c.Layers-1]
	}
	return s
}

// Start embeds a micro-batch, as State(0).
func (s *Streams) Start(b Batch) {
	m := s.model
	ids, pieces := b.inputs()
	d := m.pass(pieces)
	s.pass, s.rows, s.next = d, s.streams.Len*len(ids), 0
	if b.Dropout && m.Settings.Dropout > 0 {
		d.dropout, d.dice = float32(m.Settings.Dropout), s.dice.Slice(0, s.rows)
		d.Write(d.dice, device.Raw(b.dice(m.Settings.Seed, s.streams)))
	}
	d.Write(s.ids.Slice(0, len(ids)), device.Raw(ids))
	d.Embed(s.State(0), m.embedding, s.ids.Slice(0, len(ids)))
}

// Forward carries the streams up to State(layer). It stops early if ctx ends.
func (s *Streams) Forward(ctx context.Context, layer int) {
	for ; s.next < layer && ctx.Err() == nil; s.next++ {
		i := s.next
		s.repeat(i, false, func() { s.blocks[i].forward(s.pass, s.acts[i].top(s.rows), s.State(i+1), s.State(i)) })
	}
}

// repeat tells the device that a block does the same work for every micro-batch.
func (s *Streams) repeat(layer int, backward bool, work func()) {
	type key struct {
		block             *block
		backward, dropout bool
	}
	s.pass.Repeat(key{&s.blocks[layer], backward, s.pass.dropout > 0}, s.pass.attention.Tokens, work)
}

// State is the output of a block, counted from 1.
func (s *Streams) State(layer int) device.Tensor { return s.states[layer].Slice(0, s.rows) }

// Final applies the final norm. The result holds until the backward pass starts.
func (s *Streams) Final() device.Tensor {
	final := s.final.Slice(0, s.rows)
	s.pass.RMSNorm(final, s.State(len(s.blocks)), s.model.finalNorm, s.pass.eps)
	return final
}

// Inlet is where a loss leaves its gradient, for FinalBackward to take in.
func (s *Streams) Inlet() device.Tensor { return s.grads.norm.Slice(0, s.rows) }

// FinalBackward starts the backward pass, from the gradient of Final.
func (s *Streams) FinalBackward() {
	res := s.grads.res.Slice(0, s.rows)
	s.pass.Zero(res)
	s.pass.RMSNormBackward(res, s.Inlet(), s.State(len(s.blocks)), s.model.finalNorm, s.pass.eps)
}

// Backward carries the gradient down to State(layer). It stops early if ctx ends.
func (s *Streams) Backward(ctx context.Context, layer int) {
	for g := s.grads.top(s.rows); s.next > layer && ctx.Err() == nil; s.next-- {
		i := s.next - 1
		s.repeat(i, true, func() {
			a := s.acts[i].top(s.rows)
			if i < s.recompute {
				s.blocks[i].forward(s.pass, a, device.Tensor{}, s.State(i))
			}
			s.blocks[i].backward(s.pass, a, g, s.State(i))
		})
	}
}

// SideInlet is where a second loss leaves its gradient, after FinalBackward. It is the top
// block's output, which Backward does not touch.
func (s *Streams) SideInlet() device.Tensor { return s.State(len(s.blocks)) }

// Join adds that gradient at the state that Backward has come down to.
func (s *Streams) Join() { s.pass.Add(s.grads.res.Slice(0, s.rows), s.SideInlet()) }
