package cpu

import (
	"math"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// Operations on rows widen each one into the first cache, work on it in float32 and narrow it again.

// load fills dst from the start of a row, and returns it.
func (w *worker) load(dst []float32, src view, row int) []float32 {
	w.Convert(kernel.Row(dst), src.From(row, 0), 1, len(dst))
	return dst
}

func (w *worker) store(dst view, row int, src []float32) {
	w.Convert(dst.From(row, 0), kernel.Row(src), 1, len(src))
}

// add is dst += a·x.
func (w *worker) add(dst, x []float32, a float32) { w.Combine(dst, dst, x, 1, a) }

// scale is dst = a·x.
func (w *worker) scale(dst, x []float32, a float32) { w.Combine(dst, x, x, a, 0) }

func sqrt(x float32) float32 { return float32(math.Sqrt(float64(x))) }

func log(x float32) float32 { return float32(math.Log(float64(x))) }

// eachSpan covers a matrix with parts of rows, so that even one long row is shared among the cores.
func (d *processor) eachSpan(rows, cols int, do func(w *worker, row, col, n int)) {
	const span = 4096
	across := ceilDiv(cols, span)
	d.each(rows*across, min(cols, span), func(w *worker, lo, hi int) {
		for i := lo; i < hi; i++ {
			col := i % across * span
			w.reset()
			do(w, i/across, col, min(span, cols-col))
		}
	})
}

func (d *processor) Zero(t tensor) {
	v := d.view(t, t.Rows, t.Cols)
	d.eachSpan(t.Rows, t.Cols, func(_ *worker, row, col, n int) { zero(v.From(row, col), 1, n) })
}

func (d *processor) Copy(dst, src tensor) {
	to, from := d.view(dst, src.Rows, src.Cols), d.view(src, src.Rows, src.Cols)
	d.eachSpan(src.Rows, src.Cols, func(w *worker, row, col, n int) {
		w.Convert(to.From(row, col), from.From(row, col), 1, n)
	})
}

func (d *processor) Add(dst, src tensor) {
	to, from := d.view(dst, src.Rows, src.Cols), d.view(src, src.Rows, src.Cols)
	d.eachSpan(src.Rows, src.Cols, func(w *worker, row, col, n int) {
		sum := w.load(w.floats(n), to.From(0, col), row)
		w.add(sum, w.load(w.floats(n), from.From(0, col), row), 1)
		w.store(to.From(0, col), row, sum)
	})
}

// inverseRMS is 1 / √(mean(x²) + eps).
func (w *worker) inverseRMS(x []float32, eps float32) float32 {
	return 1 / sqrt(w.Dot(x, x)/float32(len(x))+eps)
}

func (d *processor) RMSNorm(y, x, gain tensor, eps float32) {
	rows, cols, n := x.Rows, x.Cols, gain.Cols
	out, in, gains, runs := d.view(y, rows, cols), d.view(x, rows, cols), d.floats(gain, n), d.blocks(cols, n)
	d.each(rows, cols, func(w *worker, lo, hi int) {
		row := w.floats(cols)
		for r := lo; r < hi; r++ {
			w.load(row, in, r)
			for i := range runs {
				x := row[i*n:][:n]
				w.Mul(x, x, gains, w.inverseRMS(x, eps))
			}
			w.store(out, r, row)
		}
	})
}

// With r = inverseRMS(x) and g = gain ⊙ dy, the gradient is r·g − r³·mean(g ⊙ x)·x.
func (d *processor) RMSNormBackward(dx, dy, x, gain tensor, eps float32) {
	rows, cols, n := x.Rows, x.Cols, gain.Cols
	out, grad, in := d.view(dx, rows, cols), d.view(dy, rows, cols), d.view(x, rows, cols)
	gains, runs := d.floats(gain, n), d.blocks(cols, n)
	d.each(rows, cols, func(w *worker, lo, hi int) {
		xs, gs, sum := w.floats(cols), w.floats(cols), w.floats(cols)
		for row := lo; row < hi; row++ {
			w.load(xs, in, row)
			w.load(gs, grad, row)
			w.load(sum, out, row)
			for i := range runs {
				x, g := xs[i*n:][:n], gs[i*n:][:n]
				r := w.inverseRMS(x, eps)
				w.Mul(g, g, gains, r)
				w.Combine(g, g, x, 1, -r*r*w.Dot(g, x)/float32(n))
			}
			w.add(sum, gs, 1)
			w.store(out, row, sum)
		}
	})
}

func (d *processor) AdamW(values, m, v, grad tensor, u device.Update) {
	size := values.Len()
	x, first, second, g := d.floats(values, size), d.floats(m, size), d.floats(v, size), d.floats(grad, size)
	d.eachSpan(1, size, func(w *worker, _, i, n int) {
		w.AdamW(x[i:i+n], first[i:], second[i:], g[i:], u)
	})
}
