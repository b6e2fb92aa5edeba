package model

import (
	"iter"

	"github.com/ndlora/ndl/device"
)

// Total completes a sum over tokens in place, by adding the parts that lie on other devices.
type Total func(partial device.Tensor)

// Barlow measures how alike the streams are: by the Barlow Twins loss, and by the index D.
// It sees all streams' states [n, P·d] for a share of a micro-batch's N tokens.
type Barlow struct {
	model   *Model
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

// whiten centres each feature over the N tokens and divides it by its deviation. The mean
// comes first, because some features are in the thousands.
func (b *Barlow) whiten(states device.Tensor, tokens int, total Total) device.Tensor {
	d, z := b.model.Device, b.z.Slice(0, states.Rows)
	b.moments.Count = max(tokens, 2) // one token whitens to zero, not to NaN
	d.Zero(b.moments.Sum)
	d.SumRows(b.moments.Sum, states, device.Tensor{})
	total(b.moments.Sum)
	d.Zero(b.moments.Squares)
	d.Spread(b.moments, states)
	total(b.moments.Squares)
	d.Whiten(z, states, b.moments)
	return z
}

// Diversity adds to the tally each pair's squared cosines, whose mean is D² (equation 1).
func (b *Barlow) Diversity(tally Tally, states device.Tensor, tokens int, total Total) {
	d, cosines := b.model.Device, b.cosines.Slice(0, states.Rows)
	d.Cosines(cosines, b.whiten(states, tokens, total), b.model.Settings.Streams)
	d.SumRows(tally.cosines, cosines, device.Tensor{})
}

// Forward computes ‖C_ij − I‖_F for each pair, where C_ij = z_iᵀ z_j / N (equation 8).
func (b *Barlow) Forward(states device.Tensor, tokens int, total Total) {
	s, d := b.model.Settings, b.model.Device
	z := b.whiten(states, tokens, total)
	for p, pair := range pairs(s.Streams) {
		d.MatMul(b.c.Part(p, s.Pairs()), b.stream(z, pair.i), b.stream(z, pair.j),
			device.Product{Scale: 1 / float32(tokens), TransA: true})
	}
	total(b.c)
	var diagonal float32
	if s.BTTarget == "identity" {
		diagonal = 1
	}
	d.Barlow(b.pull, b.norms, b.c, diagonal)
}

// Backward sets dStates to the gradient of weight · bt, where bt is the mean of those norms.
func (b *Barlow) Backward(dStates device.Tensor, weight float32, total Total) {
	s, d := b.model.Settings, b.model.Device
	z, dz := b.z.Slice(0, dStates.Rows), b.dz.Slice(0, dStates.Rows)
	scale := weight / float32(s.Pairs()*b.moments.Count)
	d.Zero(dz)
	for p, pair := range pairs(s.Streams) {
		pull := b.pull.Part(p, s.Pairs())
		d.MatMul(b.stream(dz, pair.i), b.stream(z, pair.j), pull, device.Product{Scale: scale, Add: true, TransB: true})
		d.MatMul(b.stream(dz, pair.j), b.stream(z, pair.i), pull, device.Product{Scale: scale, Add: true})
	}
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
	return t.Columns(i*b.model.Config.Hidden, b.model.Config.Hidden)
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
