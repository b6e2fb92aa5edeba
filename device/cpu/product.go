package cpu

import (
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// product is c = scale · a b + terms, for a [m, k] and b [k, n], batch times over.
//
// A core holds a block of b, some panels wide and one pass deep, and streams rows of a past
// it. An element is the sum of its passes, whose depth does not depend on the cores. Nor does
// it depend on m unless a is transposed, so a token's bits are the same in any batch.
type product struct {
	c       view
	a, b    operand
	m, n, k int
	batch   int
	scale   float32
	terms   [3]view // added in order; absent ones have no Data

	// paired makes the two halves of the columns advance together.
	paired bool
	// after sees each part of c, or of its left half, as soon as it has its values.
	after func(w *worker, row, col, rows, cols int)
	// touched are the matrices whose same part after uses; absent ones have no Data.
	touched [3]view

	halves int // 2 if paired, else 1
	depth  int // of a pass
	rows   int // of a task
	panels int // in each half
	group  int // the most panels of each half in a block
}

// multiply runs p.
func (d *processor) multiply(p product) {
	if d.err != nil || p.m == 0 || p.n == 0 {
		return
	}
	d.product = p
	tasks, grain := d.product.plan(d.Set, len(d.team.workers))
	d.team.run(tasks, grain, d.product.run)
}

// plan cuts the product into tasks, each one panel wide and p.rows high.
func (p *product) plan(set *kernel.Set, cores int) (tasks, grain int) {
	t := p.b.Type
	p.batch, p.halves = max(p.batch, 1), 1
	if p.paired {
		p.halves = 2
	}
	deepest := limits.mostSteps
	if p.a.transposed && !p.tall() {
		deepest /= 12 // LoRA's dA is a pass over b, which shallow and wide blocks read in long runs
	}
	passes := max(1, ceilDiv(steps(t, p.k), deepest))
	p.depth = roundUp(max(1, ceilDiv(p.k, passes)), set.Panel)
	p.panels = ceilDiv(p.n/p.halves, set.Panel)
	p.group = max(1, limits.blockBytes/(p.halves*panelBytes(set, t, p.depth)))

	most := limits.tallRows
	if p.panels <= p.group {
		most = limits.shortRows
	}
	bands := max(ceilDiv(p.m, most), min(ceilDiv(4*cores, p.batch*p.panels), p.m/limits.bandRows))
	p.rows = roundUp(ceilDiv(p.m, bands), kernel.TileRows)
	if !p.tall() {
		p.group = max(1, p.group/4) // the next block arrives while this one is in use, and needs room
	}
	// A strip takes about as long over an element of b as other operations take over one of theirs.
	cost := p.rows / kernel.TileRows * p.halves * set.Panel * max(p.k, 1)
	return p.batch * ceilDiv(p.m, p.rows) * p.panels, ceilDiv(limits.leastWork, cost)
}

// tall reports whether a and c are too large to stay in the cache. If not, what counts is how fast b streams in.
func (p *product) tall() bool { return p.m > limits.bandRows }

// run joins neighbouring tasks into blocks of about equal width.
func (p *product) run(w *worker, lo, hi int) {
	bands := ceilDiv(p.m, p.rows)
	for lo < hi {
		band, panel := lo/p.panels, lo%p.panels
		count := min(hi-lo, p.panels-panel)
		count = ceilDiv(count, ceilDiv(count, p.group))
		row, col := band%bands*p.rows, panel*w.Panel
		w.reset()
		p.block(w, band/bands, row, col, min(p.rows, p.m-row), min(count*w.Panel, p.n/p.halves-col))
		lo += count
	}
}

// block computes rows × cols of each half of the batch's i-th product.
func (p *product) block(w *worker, i, row, col, rows, cols int) {
	a, b, half := p.a.block(i), p.b.block(i), p.n/p.halves
	var sums [2]view // of the passes so far
	for h := 0; h < p.halves && p.k > p.depth; h++ {
		sums[h] = w.matrix(device.F32, rows, cols)
	}
	tallest := limits.stripRows
	if a.transposed {
		tallest = limits.bandRows
	}
	start, strips := w.used, ceilDiv(rows, tallest)
	for k := 0; k < p.k; k += p.depth {
		depth := min(p.depth, p.k-k)
		last, nextK, nextCol := k+depth == p.k, k+depth, col
		if last {
			nextK, nextCol = 0, col+cols
		}
		w.used = start
		var right [2]kernel.Panels
		var coming [2]expanse
		for h := range p.halves {
			right[h] = w.right(&b, k, h*half+col, depth, cols)
			coming[h] = w.frozenBlock(&b, nextK, h*half+nextCol, min(p.depth, p.k-nextK), min(cols, half-nextCol))
		}
		// foresee lists what the strip from row r of some pass and block will touch.
		foresee := func(r, k, col int) {
			height, depth := min(tallest, rows-r), min(p.depth, p.k-k)
			w.wish(a.leftBand(row+r, k, height, depth))
			for h := range p.halves {
				w.wish(expanseOf(sums[h], r, 0, height, cols))
			}
			if k+depth == p.k {
				p.wishOutputs(w, i*p.m+row+r, col, height, min(cols, half-col))
			}
		}
		mark := w.used
		for strip := range strips {
			r := strip * tallest
			height, outRow := min(tallest, rows-r), i*p.m+row+r
			w.used = mark
			left := w.left(&a, row+r, k, height, depth)
			switch {
			case !p.tall():
			case strip+1 < strips:
				foresee(r+height, k, col)
			default:
				foresee(0, nextK, nextCol)
			}
			for h := range p.halves {
				if p.m > kernel.TileRows { // one row of tiles streams b in by itself
					w.wish(coming[h].part(strip, strips))
				}
				s := w.begin(sums[h].From(r, 0), left, right[h], height, cols, depth)
				s.Scale = p.scale
				if k > 0 {
					s.Plus(s.C)
				}
				if last {
					p.deliver(s, outRow, h*half+col)
				}
				w.multiply(s)
			}
			if last && p.after != nil {
				p.after(w, outRow, col, height, cols)
			}
		}
		w.progress.Add(1)
	}
	if p.k == 0 {
		p.termsAlone(w, i*p.m+row, col, rows, cols)
	}
}

// wishOutputs lists the memory that a strip's last pass ends by touching.
func (p *product) wishOutputs(w *worker, row, col, rows, cols int) {
	for h := range p.halves {
		w.wish(expanseOf(p.c, row, h*p.n/p.halves+col, rows, cols))
	}
	for _, v := range p.terms {
		if v.Data != p.c.Data && v.Stride != 0 {
			w.wish(expanseOf(v, row, col, rows, cols))
		}
	}
	for _, v := range p.touched {
		w.wish(expanseOf(v, row, col, rows, cols))
	}
}

// deliver makes a strip add the terms and write to c.
func (p *product) deliver(s *kernel.Strip, row, col int) {
	s.C = p.c.From(row, col)
	for i := range p.terms {
		if p.terms[i].Data != nil {
			s.Plus(p.terms[i].From(row, col))
		}
	}
}

// termsAlone stands in for a product of no depth.
func (p *product) termsAlone(w *worker, row, col, rows, cols int) {
	s := w.begin(view{}, kernel.Left{}, kernel.Panels{}, rows, cols, 0)
	p.deliver(s, row, col)
	for r := range rows {
		for c := range cols {
			s.Finish(r, c, 0)
		}
	}
}
