package cpu

import "github.com/ndlora/ndl/device"

// projection is y = x Wᵀ + terms.
func (d *processor) projection(y, x tensor, w device.Weight, terms device.Terms) product {
	n := x.Rows
	p := product{
		c: d.view(y, n, w.Out), a: operand{view: d.activation(x, n, w.In)}, b: d.weight(w, true),
		m: n, n: w.Out, k: w.In, scale: 1,
	}
	if terms.Add {
		p.terms[0] = p.c
	}
	if !terms.Bias.Absent() {
		p.terms[1] = d.view(terms.Bias, 1, w.Out)
		p.terms[1].Stride = 0
	}
	if !terms.Residual.Absent() {
		p.terms[2] = d.view(terms.Residual, n, w.Out)
	}
	return p
}

// backProjection is dx = dy W.
func (d *processor) backProjection(dx view, dy tensor, w device.Weight) product {
	return product{
		c: dx, a: operand{view: d.activation(dy, dy.Rows, w.Out)}, b: d.weight(w, false),
		m: dy.Rows, n: w.In, k: w.Out, scale: 1,
	}
}

func (d *processor) Project(y, x tensor, w device.Weight, terms device.Terms) {
	d.multiply(d.projection(y, x, w, terms))
}

func (d *processor) ProjectBackward(dx, dy tensor, w device.Weight, add bool) {
	p := d.backProjection(d.view(dx, dy.Rows, w.In), dy, w)
	if add {
		p.terms[0] = p.c
	}
	d.multiply(p)
}

func (d *processor) SwiGLU(mid, gateUp, x tensor, weight device.Weight, terms device.Terms) {
	n, half := x.Rows, weight.Out/2
	out, both := d.activation(mid, n, half), d.activation(gateUp, n, 2*half)
	gate := func(w *worker, row, col, rows, cols int) {
		w.Gate(out.From(row, col), both.From(row, col), both.From(row, half+col), rows, cols)
	}
	p := d.projection(gateUp, x, weight, terms)
	if half%d.Panel != 0 { // a panel straddles the halves
		d.multiply(p)
		d.each(n, half, func(w *worker, lo, hi int) { gate(w, lo, 0, hi-lo, half) })
		return
	}
	p.paired, p.after, p.touched[0] = true, gate, out
	d.multiply(p)
}

// SwiGLUBackward parks mid's gradient where up's will be, so that it never leaves the cache.
func (d *processor) SwiGLUBackward(dGateUp, dMid, dy, gateUp tensor, down device.Weight, add bool) {
	n, half := dy.Rows, down.In
	grads, both := d.activation(dGateUp, n, 2*half), d.activation(gateUp, n, 2*half)
	if n == 0 {
		return
	}
	p := d.backProjection(grads.From(0, half), dy, down)
	if add {
		p.terms[0] = d.view(dMid, n, half)
	}
	p.touched = [3]view{both, both.From(0, half), grads}
	p.after = func(w *worker, row, col, rows, cols int) {
		w.GateBackward(grads.From(row, col), grads.From(row, half+col), both.From(row, col), both.From(row, half+col), rows, cols)
	}
	d.multiply(p)
}

// matMul is c = a b, as options modifies it.
func (d *processor) matMul(c, a, b tensor, options device.Product) product {
	p := product{c: d.view(c, c.Rows, c.Cols), batch: max(options.Batch, 1), n: c.Cols, k: a.Cols, scale: options.Scale}
	p.m = d.blocks(c.Rows, p.batch)
	if options.TransA {
		p.k = d.blocks(a.Rows, p.batch)
	}
	factor := func(t tensor, rows, cols int, transposed bool) operand {
		if transposed {
			rows, cols = cols, rows
		}
		return operand{view: d.activation(t, p.batch*rows, cols), transposed: transposed, blockRows: rows}
	}
	p.a, p.b = factor(a, p.m, p.k, options.TransA), factor(b, p.k, p.n, options.TransB)
	if options.Add {
		p.terms[0] = p.c
	}
	return p
}

func (d *processor) MatMul(c, a, b tensor, options device.Product) {
	d.multiply(d.matMul(c, a, b, options))
}

// dropout returns an adapter's mask over n rows, and its scale with the survivors' share folded in.
func (d *processor) dropout(l device.LoRA, n int) (mask, float32) {
	if l.Dropout.Rate == 0 {
		return mask{}, l.Scale
	}
	keys := d.typed(l.Dropout.Keys, device.I32, n, 1)
	return mask{keys: keys, site: l.Dropout.Site, threshold: l.Dropout.Threshold()}, l.Scale / (1 - l.Dropout.Rate)
}

func (d *processor) Shrink(u, x tensor, l device.LoRA) {
	m, scale := d.dropout(l, x.Rows)
	p := d.matMul(u, x, l.A, device.Product{Scale: scale, TransB: true, Batch: l.Copies})
	p.a.mask = m
	d.multiply(p)
}

func (d *processor) ShrinkBackward(dx, dA, du, x tensor, l device.LoRA) {
	m, scale := d.dropout(l, x.Rows)
	p := d.matMul(dA, du, x, device.Product{Scale: scale, TransA: true, Add: true, Batch: l.Copies})
	p.b.mask = m
	d.multiply(p)
	if dx.Absent() {
		return
	}
	p = d.matMul(dx, du, l.A, device.Product{Scale: scale, Batch: l.Copies})
	if out := p.c; m.threshold > 0 {
		p.after = func(w *worker, row, col, rows, cols int) {
			w.drop(out.From(row, col), out.From(row, col), m, row, col, rows, cols)
		}
	}
	d.multiply(p)
}
