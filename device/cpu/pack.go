package cpu

import (
	"unsafe"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// This file puts matrices into the layouts that the product kernel reads. The depth of an
// operand is the dimension that the product sums over; in BF16 an odd one gets a zero added.

// steps is the number of words that hold depth elements.
func steps(t device.Type, depth int) int { return (depth*t.Size() + kernel.Word - 1) / kernel.Word }

// padded is depth rounded up to whole words.
func padded(t device.Type, depth int) int {
	if t == device.BF16 {
		return depth + depth&1
	}
	return depth
}

// leftType is the type of the left operand when the right one holds t.
func leftType(set *kernel.Set, t device.Type) device.Type {
	if set.Pairs {
		return t
	}
	return device.F32
}

// panelBytes is the size of one panel.
func panelBytes(set *kernel.Set, t device.Type, depth int) int {
	return steps(t, depth) * set.Panel * kernel.Word
}

// panels takes room for a right operand.
func (w *worker) panels(t device.Type, depth, cols int) kernel.Panels {
	next := panelBytes(w.Set, t, depth)
	return kernel.Panels{Data: w.take(ceilDiv(cols, w.Panel) * next), Next: next, Type: t}
}

// panelsFrom moves the corner of b to a step, and to a column that begins a vector.
func (w *worker) panelsFrom(b kernel.Panels, step, col int) kernel.Panels {
	b.Data = unsafe.Add(b.Data, col/w.Panel*b.Next+(step*w.Panel+col%w.Panel)*kernel.Word)
	return b
}

// panel views the panel that begins at col as a matrix with a row for each step.
func (w *worker) panel(b kernel.Panels, col int) view {
	return view{Data: w.panelsFrom(b, 0, col).Data, Stride: w.Panel * kernel.Word, Type: b.Type}
}

// toWords copies src [depth, cols] so that each row of dst is a step.
func (w *worker) toWords(dst, src view, depth, cols int) {
	if dst.Type == device.BF16 {
		w.Interleave(dst, src, depth, cols)
	} else {
		w.Convert(dst, src, depth, cols)
	}
}

// pack fills b from src [depth, cols].
func (w *worker) pack(b kernel.Panels, src view, depth, cols int) {
	for col := 0; col < cols; col += w.Panel {
		w.toWords(w.panel(b, col), src.From(0, col), depth, min(w.Panel, cols-col))
	}
}

// packTransposed fills b from src [cols, depth].
func (w *worker) packTransposed(b kernel.Panels, src view, depth, cols int) {
	whole := depth * b.Type.Size() / kernel.Word
	for col := 0; col < cols; col += w.Panel {
		dst, n := w.panel(b, col), min(w.Panel, cols-col)
		w.Transpose(dst, src.From(col, 0), n, whole)
		if whole < steps(b.Type, depth) {
			for i := range n {
				dst.Set(whole, 2*i, src.At(col+i, depth-1))
				dst.Set(whole, 2*i+1, 0)
			}
		}
	}
}

// plain is v [rows, depth] as a left operand.
func plain(v view) kernel.Left { return kernel.Left{Data: v.Data, Row: v.Stride, Step: kernel.Word} }

// words takes room for toWords to put the transpose of a left operand, when the right one holds t.
func (w *worker) words(t device.Type, depth, rows int) view {
	left := leftType(w.Set, t)
	v := w.matrix(device.F32, steps(left, padded(t, depth)), rows)
	if padded(t, depth) > depth {
		zero(v.From(steps(left, depth+1)-1, 0), 1, rows)
	}
	v.Type = left
	return v
}

// transposed is the left operand that those words hold.
func transposed(words view) kernel.Left {
	return kernel.Left{Data: words.Data, Row: kernel.Word, Step: words.Stride}
}

// begin describes a strip, c = a b, for the caller to add terms to and then multiply.
func (w *worker) begin(c view, a kernel.Left, b kernel.Panels, rows, cols, depth int) *kernel.Strip {
	s := &w.strip
	s.C, s.A, s.B = c, a, b
	s.Rows, s.Cols, s.Steps, s.Scale, s.TermCount = rows, cols, steps(b.Type, depth), 1, 0
	return s
}

// multiply computes a strip of any width. Columns short of a whole vector go by way of scratch memory.
func (w *worker) multiply(s *kernel.Strip) {
	w.grant(s)
	ragged := s.Cols & (w.Lanes - 1)
	if s.Cols -= ragged; s.Cols > 0 {
		w.Multiply(s)
	}
	if ragged == 0 {
		return
	}
	mark, whole := w.used, *s
	sums := w.matrix(device.F32, s.Rows, w.Lanes)
	s.C, s.B, s.Cols, s.Scale, s.TermCount = sums, w.panelsFrom(s.B, 0, s.Cols), w.Lanes, 1, 0
	w.Multiply(s)
	for row := range s.Rows {
		for col := range ragged {
			whole.Finish(row, whole.Cols+col, sums.At(row, col))
		}
	}
	w.used = mark
}

func zero(v view, rows, cols int) {
	if v.Stride == cols*v.Type.Size() {
		rows, cols = 1, rows*cols
	}
	for r := range rows {
		clear(v.From(r, 0).Bytes(cols))
	}
}

// accumulate is the strip c += scale · a b.
func (w *worker) accumulate(c view, a kernel.Left, b kernel.Panels, rows, cols, depth int, scale float32) {
	s := w.begin(c, a, b, rows, cols, depth)
	s.Scale = scale
	s.Plus(c)
	w.multiply(s)
}
