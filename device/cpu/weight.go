package cpu

import (
	"fmt"
	"unsafe"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// Freeze keeps W as the panels of Wᵀ, padded with zeros to whole squares, which Project reads in
// place. There is no second copy: whatever needs W itself flips a cache's worth at a time.
func (d *processor) Freeze(rows []byte, out, in int, gated bool) (device.Weight, error) {
	t := d.precision
	if min(out, in) < 1 || len(rows) != out*in*t.Size() || gated && out%2 != 0 {
		return device.Weight{}, fmt.Errorf("cpu: %d bytes are not a %v weight [%d, %d] (gated: %t)", len(rows), t, out, in, gated)
	}
	count := ceilDiv(out, d.Panel)
	mem, err := d.shelve(count * panelBytes(d.Set, t, roundUp(in, d.Panel)))
	if err != nil {
		return device.Weight{}, err
	}
	weight := device.Weight{Mem: mem, Out: out, In: in, Gated: gated}
	dst, src := d.weight(weight, true).frozen, view{Data: unsafe.Pointer(&rows[0]), Stride: in * t.Size(), Type: t}
	d.each(count, d.Panel*in, func(w *worker, lo, hi int) {
		first := lo * w.Panel
		w.packTransposed(w.panelsFrom(dst, 0, first), src.From(first, 0), in, min(hi*w.Panel, out)-first)
	})
	return weight, d.err
}

// shelve finds room for a weight beside the others. In an allocation of its own a small one
// would get small pages, which cost more to fault in and to stream through.
func (d *processor) shelve(bytes int) (*region, error) {
	const shelfBytes = 64 << 20
	if d.err != nil {
		return nil, d.err
	}
	if bytes > len(d.shelf) {
		mem, err := d.Alloc(roundUp(max(bytes, shelfBytes), hugePage))
		if err != nil {
			return nil, err
		}
		d.shelf = mem.(*region).bytes
	}
	r := &region{bytes: d.shelf[:bytes]}
	d.shelf = d.shelf[bytes:]
	return r, nil
}

// weight is W or Wᵀ as a right factor.
func (d *processor) weight(w device.Weight, transposed bool) operand {
	b := operand{view: view{Type: d.precision}, transposed: transposed}
	b.frozen = kernel.Panels{Next: panelBytes(d.Set, b.Type, roundUp(w.In, d.Panel)), Type: b.Type}
	if r, _ := w.Mem.(*region); r != nil && len(r.bytes) == ceilDiv(w.Out, d.Panel)*b.frozen.Next {
		b.frozen.Data = r.at(0)
	} else {
		d.failf("the weight [%d, %d] was not frozen on this device", w.Out, w.In)
	}
	return b
}

// flip returns the panels of rows × cols of W, from a corner that is a multiple of Panel both ways.
// It takes scratch memory.
func (w *worker) flip(frozen kernel.Panels, row, col, rows, cols int) kernel.Panels {
	t := frozen.Type
	flipped, side, transpose := w.panels(t, roundUp(rows, w.Panel), cols), steps(t, w.Panel), w.Transpose
	if t == device.BF16 {
		transpose = w.TransposePairs
	}
	for r := 0; r < rows; r += w.Panel {
		for c := 0; c < cols; c += w.Panel {
			transpose(w.panel(flipped, c).From(steps(t, r), 0), w.panel(frozen, row+r).From(steps(t, col+c), 0), side, side)
		}
	}
	return flipped
}

// row returns one row of W. It takes scratch memory.
func (w *worker) row(frozen kernel.Panels, row, cols int) view {
	t := frozen.Type
	dst := w.matrix(t, 1, padded(t, cols))
	w.Transpose(dst, w.panel(frozen, row), steps(t, cols), 1)
	return dst
}

func (d *processor) Embed(x tensor, table device.Weight, ids tensor) {
	n, width := ids.Rows, table.In
	dst, index, frozen := d.view(x, x.Rows, width), d.typed(ids, device.I32, n, 1), d.weight(table, true).frozen
	streams := d.blocks(x.Rows, n)
	for t := 0; t < n && d.err == nil; t++ {
		if id := index.Int(t); id < 0 || id >= table.Out {
			d.failf("token %d is outside the vocabulary of %d", id, table.Out)
		}
	}
	d.each(n, 16*width, func(w *worker, lo, hi int) {
		for t := lo; t < hi; t++ {
			w.reset()
			row := w.row(frozen, index.Int(t), width)
			for s := range streams {
				w.Convert(dst.From(s*n+t, 0), row, 1, width)
			}
		}
	})
}

// blocks is n / size, and fails the device unless that is whole.
func (d *processor) blocks(n, size int) int {
	if n == 0 {
		return 0
	}
	if size <= 0 || n%size != 0 {
		d.failf("an operation needs a multiple of %d and got %d", size, n)
		return 0
	}
	return n / size
}
