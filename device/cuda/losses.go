//go:build cuda

package cuda

import "github.com/ndlora/ndl/device"

// Mix implements device.Losses.
func (d *Device) Mix(y, probs, act, hidden, states device.Tensor, g device.Gate) {
	d.byRow("mix.cu", "mix", y.Rows, y.Cols, probs.Cols, g.Smoothing, narrow(y), singly(wide(probs)), narrow(act),
		narrow(hidden), narrow(states), wide(g.HiddenBias), wide(g.Weight), singly(wide(g.Bias)))
}

// MixBackward implements device.Losses.
func (d *Device) MixBackward(dStates, dHidden, dScores, dy, probs, hidden, states device.Tensor, g device.Gate) {
	d.byRow("mix.cu", "mix_backward", dy.Rows, dy.Cols, probs.Cols, g.Smoothing, narrow(dStates), narrow(dHidden),
		singly(narrow(dScores)), narrow(dy), singly(wide(probs)), narrow(hidden), narrow(states), wide(g.HiddenBias), wide(g.Weight))
}

// CrossEntropy implements device.Losses.
func (d *Device) CrossEntropy(scores, logits, targets device.Tensor, scale float32) {
	threads := max(lanesFor(logits.Cols/(2*vector), 1024), warpThreads)
	d.launch(kernel{vectorized("entropy.cu", widest(logits.Cols, logits)), "cross_entropy"}, blocks(logits.Rows, threads),
		logits.Cols, scale, wide(scores), logits, whole(targets), d.progress.address)
}

// SumRows implements device.Losses.
func (d *Device) SumRows(sum, x, y device.Tensor) { d.sumColumns("sum_rows", sum, x.Rows, x, y) }

// Spread implements device.Losses.
func (d *Device) Spread(m device.Moments, x device.Tensor) {
	d.sumColumns("spread", m.Squares, x.Rows, narrow(x), wide(m.Sum), float32(m.Count))
}

// sumColumns runs a kernel in which blocks share the rows, and adds their parts to sum.
func (d *Device) sumColumns(name string, sum device.Tensor, rows int, args ...any) {
	if rows*sum.Cols == 0 {
		return
	}
	const leastTerms = 4 // for a thread to add, or the parts would cost more than the rows
	// The order of a sum follows from its blocks, so their number is the same on every GPU. Otherwise
	// ranks on different models would clip one gradient by different norms, and drift apart.
	const enoughBlocks = 256
	width := widest(sum.Cols, args...)
	lanes := lanesFor(sum.Cols/width, warpThreads)
	across := ceilDiv(sum.Cols, lanes*width)
	splits := min(ceilDiv(rows, leastTerms*blockThreads/lanes), ceilDiv(enoughBlocks, across))
	parts := d.fit(&d.parts, device.F32, splits, sum.Cols)
	d.launch(kernel{vectorized("statistics.cu", width), name}, grid{across, splits, 1, blockThreads, 0},
		append([]any{rows, sum.Cols, lanes, parts}, args...)...)
	d.addParts(sum, parts, 1)
}

// Whiten implements device.Losses.
func (d *Device) Whiten(z, x device.Tensor, m device.Moments) {
	d.byElement("statistics.cu", "whiten", x.Rows, x.Cols, narrow(z), narrow(x), wide(m.Sum), wide(m.Squares),
		float32(m.Count), float32(device.WhitenEpsilon))
}

// WhitenBackward implements device.Losses.
func (d *Device) WhitenBackward(dx, dz, z, dots device.Tensor, m device.Moments) {
	d.byElement("statistics.cu", "whiten_backward", z.Rows, z.Cols, narrow(dx), wide(dz), narrow(z), wide(dots), wide(m.Squares),
		float32(m.Count), float32(device.WhitenEpsilon))
}

// Barlow implements device.Losses.
func (d *Device) Barlow(g, norms, c device.Tensor, diagonal float32) {
	squares := singly(d.fit(&d.parts, device.F32, c.Rows, 1))
	d.byRow("statistics.cu", "barlow_squares", c.Rows, c.Cols, diagonal, squares, wide(c))
	d.byRow("statistics.cu", "barlow", c.Rows, c.Cols, diagonal, narrow(g), singly(wide(norms)), squares, c)
}

// Cosines implements device.Losses.
func (d *Device) Cosines(out, z device.Tensor, streams int) {
	d.byRow("statistics.cu", "cosines", z.Rows, z.Cols/streams, streams, singly(wide(out)), narrow(z))
}

// AdamW implements device.Losses.
func (d *Device) AdamW(values, m, v, grad device.Tensor, u device.Update) {
	d.byElement("pointwise.cu", "adamw", values.Rows, values.Cols, wide(values), wide(m), wide(v), wide(grad), u)
}
