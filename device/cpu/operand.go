package cpu

import (
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// operand is a factor of a product, as it lies in memory.
type operand struct {
	view
	transposed bool          // memory holds the factor's transpose
	blockRows  int           // rows from one product of a batch to the next
	mask       mask          // elements to read as zero
	frozen     kernel.Panels // a Weight, in place of view
}

// block is the operand of the i-th product of a batch.
func (o operand) block(i int) operand {
	o.view, o.mask = o.From(i*o.blockRows, 0), o.mask.from(i*o.blockRows)
	return o
}

// mask is a device.Dropout with its keys at hand. The zero mask keeps everything.
type mask struct {
	keys            view
	site, threshold uint32
}

func (m mask) from(row int) mask {
	if m.threshold > 0 {
		m.keys = m.keys.From(row, 0)
	}
	return m
}

// drop copies src, whose corner is at an even column of the masked matrix, with zeros where m strikes.
func (w *worker) drop(dst, src view, m mask, row, col, rows, cols int) {
	for r := range rows {
		counter := device.Hash(uint32(m.keys.Int(row+r))+m.site*device.HashStep) + uint32(col/2)*device.HashStep
		w.Drop(dst.From(r, 0), src.From(r, 0), cols, counter, m.threshold)
	}
}

// read returns part of an operand's memory, masked. It takes scratch memory.
func (w *worker) read(o *operand, row, col, rows, cols int) view {
	src := o.From(row, col)
	if o.mask.threshold == 0 {
		return src
	}
	kept := w.matrix(o.Type, rows, cols)
	w.drop(kept, src, o.mask, row, col, rows, cols)
	return kept
}

// left returns rows × depth of a left factor, in place if the kernel can read it there.
// It takes scratch memory.
func (w *worker) left(a *operand, row, k, rows, depth int) kernel.Left {
	if a.transposed { // copied even from F32, since a long stride would crowd a few sets of the cache
		near := w.words(a.Type, depth, rows)
		w.toWords(near, w.read(a, k, row, depth, rows), depth, rows)
		return transposed(near)
	}
	t, even := leftType(w.Set, a.Type), padded(a.Type, depth)
	src := w.read(a, row, k, rows, depth)
	if t != a.Type || even != depth {
		near := w.matrix(t, rows, even)
		w.Convert(near, src, rows, depth)
		zero(near.From(0, depth), rows, even-depth)
		src = near
	}
	return plain(src)
}

// right returns depth × cols of a right factor, from a corner that is a multiple of Panel
// both ways. It takes scratch memory.
func (w *worker) right(b *operand, k, col, depth, cols int) kernel.Panels {
	switch {
	case b.frozen.Data == nil:
	case b.transposed:
		return w.panelsFrom(b.frozen, steps(b.Type, k), col)
	default:
		return w.flip(b.frozen, k, col, depth, cols)
	}
	packed := w.panels(b.Type, depth, cols)
	mark := w.used
	if b.transposed {
		w.packTransposed(packed, w.read(b, col, k, cols, depth), depth, cols)
		w.used = mark
		return packed
	}
	// A few rows at a time, so that a masked copy of them stays in the first cache.
	for first := 0; first < depth; first += w.Panel {
		rows := min(w.Panel, depth-first)
		w.pack(w.panelsFrom(packed, steps(b.Type, first), 0), w.read(b, k+first, col, rows, cols), rows, cols)
		w.used = mark
	}
	return packed
}
