package model

import (
	"iter"

	"github.com/ndlora/ndl/device"
)

// Total completes a sum over tokens in place, by adding the parts that lie on other devices.
type Total func(partial device.Tensor)

// Barlow measures how alike the streams are: by the Barlow Twins loss, and by the index D.
// It sees all streams' states [n, P·d] for a share of a micro-batch's N tokens.
//
// The loss comes in steps: Whiten, Correlate, Forward, Pull, Backward. By turns they are mostly
// waiting for other devices and mostly computing, so that each can run beside other work.
// Diversity takes the same memory, and comes before or after them all.
type Barlow struct {
	model   *Model
	rows    int // n
	tokens  int // N
	moments device.Moments
	z       device.Tensor // [n, P·d], whitened
	cosines device.Tensor // F32 [n, pairs]

	c, pull device.Tensor // [pairs·d, d]: the correlations in F32, and each norm's gradient
	norms   device.Tensor // F32 [pairs, 1]
	dz      device.Tensor // F32 [n, P·d]
	dots    device.Tensor // F32 [1, P·d]
}

// NewBarlow cuts the memory for up to so many tokens. With one stream there is none.
func (m *Model) NewBarlow(a *device.Arena, tokens int) *Barlow {
	s, d := m.Settings, m.Config.Hidden
	if s.Streams == 1 {
		return nil
	}
	wide := s.Streams * d
	b := &Barlow{
		model: m, moments: device.Moments{Sum: a.New(device.F32, 1, wide), Squares: a.New(device.F32, 1, wide)},
		z: a.New(m.precision, tokens, wide), cosines: a.New(device.F32, tokens, s.Pairs()),
	}
	if s.Barlow() {
		b.c, b.pull = a.New(device.F32, s.Pairs()*d, d), a.New(m.precision, s.Pairs()*d, d)
		b.norms, b.dz, b.dots = a.New(device.F32, s.Pairs(), 1), a.New(device.F32, tokens, wide), a.New(device.F32, 1, wide)
	}
	return b
}

// Whiten centres each feature over the N tokens and divides it by its deviation. The mean
// comes first, because some features are in the thousands.
func (b *Barlow) Whiten(states device.Tensor, tokens int, total Total) {
	d := b.model.Device
	b.rows, b.tokens = states.Rows, tokens
	b.moments.Count = max(tokens, 2) // one token whitens to zero, not to NaN
	d.Zero(b.moments.Sum)
	d.SumRows(b.moments.Sum, states, device.Tensor{})
	total(b.moments.Sum)
	d.Zero(b.moments.Squares)
	d.Spread(b.moments, states)
	total(b.moments.Squares)
	d.Whiten(b.z.Slice(0, b.rows), states, b.moments)
}

// Diversity adds to the tally each pair's squared cosines, whose mean is D² (equation 1).
func (b *Barlow) Diversity(tally Tally, states device.Tensor, tokens int, total Total) {
	d, cosines := b.model.Device, b.cosines.Slice(0, states.Rows)
	b.Whiten(states, tokens, total)
	d.Cosines(cosines, b.z.Slice(0, b.rows), b.model.Settings.Streams)
	d.SumRows(tally.cosines, cosines, device.Tensor{})
}

// Correlate computes these tokens' part of C_ij = z_iᵀ z_j / N, for each pair.
func (b *Barlow) Correlate() {
	s, d := b.model.Settings, b.model.Device
	for p, pair := range pairs(s.Streams) {
		d.MatMul(b.c.Part(p, s.Pairs()), b.stream(b.z, pair.i), b.stream(b.z, pair.j),
			device.Product{Scale: 1 / float32(b.tokens), TransA: true})
	}
}

// Forward computes ‖C_ij − I‖_F for each pair (equation 8).
func (b *Barlow) Forward(total Total) {
	total(b.c)
	var diagonal float32
	if b.model.Settings.BTTarget == "identity" {
		diagonal = 1
	}
	b.model.Device.Barlow(b.pull, b.norms, b.c, diagonal)
}

// Pull takes the gradient of weight · bt as far as z, where bt is the mean of those norms.
func (b *Barlow) Pull(weight float32) {
	s, d := b.model.Settings, b.model.Device
	scale := weight / float32(s.Pairs()*b.moments.Count)
	d.Zero(b.dz.Slice(0, b.rows))
	for p, pair := range pairs(s.Streams) {
		pull := b.pull.Part(p, s.Pairs())
		d.MatMul(b.stream(b.dz, pair.i), b.stream(b.z, pair.j), pull, device.Product{Scale: scale, Add: true, TransB: true})
		d.MatMul(b.stream(b.dz, pair.j), b.stream(b.z, pair.i), pull, device.Product{Scale: scale, Add: true})
	}
}

// Backward takes that gradient through the whitening, and sets dStates.
func (b *Barlow) Backward(dStates device.Tensor, total Total) {
	d, z, dz := b.model.Device, b.z.Slice(0, b.rows), b.dz.Slice(0, b.rows)
	d.Zero(b.dots)
	d.SumRows(b.dots, dz, z)
	total(b.dots)
	d.WhitenBackward(dStates, dz, z, b.dots, b.moments)
}

// Record puts Forward's norms into the tally. They are whole, so one device of those that
// share the micro-batch does it.
func (b *Barlow) Record(tally Tally) {
	b.model.Device.Copy(tally.norms, b.norms.Reshape(1, b.norms.Rows))
}

func (b *Barlow) stream(t device.Tensor, i int) device.Tensor {
	return t.Slice(0, b.rows).Columns(i*b.model.Config.Hidden, b.model.Config.Hidden)
}

type pair struct{ i, j int }

// pairs numbers the pairs of streams as device.Cosines does.
func pairs(streams int) iter.Seq2[int, pair] {
	return func(yield func(int, pair) bool) {
		n := 0
		for i := range streams {
			for j := i + 1; j < streams; j++ {
				if !yield(n, pair{i, j}) {
					return
				}
				n++
			}
		}
	}
}
