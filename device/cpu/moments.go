package cpu

import "github.com/ndlora/ndl/device"

// eachColumns shares out runs of columns, so that a sum over rows stays on one core.
func (d *processor) eachColumns(rows, cols int, do func(w *worker, col, n int)) {
	const span = 256
	d.each(ceilDiv(cols, span), rows*span, func(w *worker, lo, hi int) {
		do(w, lo*span, min(hi*span, cols)-lo*span)
	})
}

func (d *processor) SumRows(sum, x, y tensor) {
	rows, cols := x.Rows, x.Cols
	total, xs, weighted := d.floats(sum, cols), d.view(x, rows, cols), !y.Absent()
	var ys view
	if weighted {
		ys = d.view(y, rows, cols)
	}
	d.eachColumns(rows, cols, func(w *worker, col, n int) {
		a, b, part := w.floats(n), w.filled(n, 1), w.filled(n, 0)
		for r := range rows {
			if weighted {
				w.load(b, ys.From(0, col), r)
			}
			w.MulAdd(part, w.load(a, xs.From(0, col), r), b, 1)
		}
		w.add(total[col:col+n], part, 1)
	})
}

// means divides rather than multiplies, so that a constant column has its own value for a mean.
func (w *worker) means(sums []float32, count int) []float32 {
	means := w.floats(len(sums))
	for i, sum := range sums {
		means[i] = sum / float32(count)
	}
	return means
}

func deviation(squares float32, count int) float32 { return sqrt(squares / float32(count-1)) }

func (d *processor) Spread(m device.Moments, x tensor) {
	rows, cols := x.Rows, x.Cols
	sums, squares, xs := d.floats(m.Sum, cols), d.floats(m.Squares, cols), d.view(x, rows, cols)
	d.eachColumns(rows, cols, func(w *worker, col, n int) {
		a, means, part := w.floats(n), w.means(sums[col:col+n], m.Count), w.filled(n, 0)
		for r := range rows {
			w.add(w.load(a, xs.From(0, col), r), means, -1)
			w.MulAdd(part, a, a, 1)
		}
		w.add(squares[col:col+n], part, 1)
	})
}

func (d *processor) Whiten(z, x tensor, m device.Moments) {
	rows, cols := x.Rows, x.Cols
	sums, squares, out, xs := d.floats(m.Sum, cols), d.floats(m.Squares, cols), d.view(z, rows, cols), d.view(x, rows, cols)
	d.eachColumns(rows, cols, func(w *worker, col, n int) {
		a, means, inverse := w.floats(n), w.means(sums[col:col+n], m.Count), w.floats(n)
		for i := range n {
			inverse[i] = 1 / (deviation(squares[col+i], m.Count) + device.WhitenEpsilon)
		}
		for r := range rows {
			w.add(w.load(a, xs.From(0, col), r), means, -1)
			w.Mul(a, a, inverse, 1)
			w.store(out.From(0, col), r, a)
		}
	})
}

func (d *processor) WhitenBackward(dx, dz, z, dots tensor, m device.Moments) {
	rows, cols := z.Rows, z.Cols
	out, grads, zs := d.view(dx, rows, cols), d.view(dz, rows, cols), d.view(z, rows, cols)
	products, squares := d.floats(dots, cols), d.floats(m.Squares, cols)
	d.eachColumns(rows, cols, func(w *worker, col, n int) {
		a, b, inverse, pull := w.floats(n), w.floats(n), w.floats(n), w.filled(n, 0)
		for i := range n {
			spread := deviation(squares[col+i], m.Count)
			inverse[i] = 1 / (spread + device.WhitenEpsilon)
			if spread != 0 {
				pull[i] = products[col+i] / (float32(m.Count-1) * spread)
			}
		}
		for r := range rows {
			w.Mul(a, w.load(a, grads.From(0, col), r), inverse, 1)
			w.MulAdd(a, w.load(b, zs.From(0, col), r), pull, -1)
			w.store(out.From(0, col), r, a)
		}
	})
}

func (d *processor) Barlow(g, norms, c tensor, diagonal float32) {
	width := c.Cols
	pairs := d.blocks(c.Rows, width)
	out, lengths, in := d.view(g, c.Rows, width), d.typed(norms, device.F32, pairs, 1), d.view(c, c.Rows, width)
	d.each(pairs, width*width, func(w *worker, lo, hi int) {
		x := w.floats(width)
		for pair := lo; pair < hi; pair++ {
			var squares float64
			for r := range width {
				w.load(x, in, pair*width+r)[r] -= diagonal
				squares += float64(w.Dot(x, x))
			}
			norm, inverse := sqrt(float32(squares)), float32(0)
			if norm != 0 {
				inverse = 1 / norm
			}
			lengths.Set(pair, 0, norm)
			for r := range width {
				w.load(x, in, pair*width+r)[r] -= diagonal
				w.scale(x, x, inverse)
				w.store(out, pair*width+r, x)
			}
		}
	})
}

func (d *processor) Cosines(out, z tensor, streams int) {
	n, width := z.Rows, d.blocks(z.Cols, streams)
	cosines, zs := d.typed(out, device.F32, n, streams*(streams-1)/2), d.view(z, n, z.Cols)
	d.each(n, z.Cols, func(w *worker, lo, hi int) {
		row, lengths := w.floats(z.Cols), w.floats(streams)
		stream := func(i int) []float32 { return row[i*width:][:width] }
		for r := lo; r < hi; r++ {
			w.load(row, zs, r)
			for i := range streams {
				lengths[i] = sqrt(w.Dot(stream(i), stream(i)))
			}
			pair := 0
			for i := range streams {
				for j := i + 1; j < streams; j++ {
					var cosine float32
					if lengths[i] != 0 && lengths[j] != 0 {
						cosine = w.Dot(stream(i), stream(j)) / lengths[i] / lengths[j]
					}
					cosines.Set(r, pair, cosine*cosine)
					pair++
				}
			}
		}
	})
}
