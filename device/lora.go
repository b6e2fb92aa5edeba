package device

// Target is the B side of one of the adapters that read an input. Those of one input have
// the same rank r, and the i-th reads the i-th r columns of u.
type Target struct {
	B      Tensor // [Copies·out, r], contiguous
	Column int    // the first of its out columns in the projection's output
}

// Output is the view of the target's columns of y.
func (t Target) Output(y Tensor, copies int) Tensor { return y.Columns(t.Column, t.B.Rows/copies) }

// Input is the view of the i-th target's columns of u.
func (t Target) Input(u Tensor, i int) Tensor { return u.Columns(i*t.B.Cols, t.B.Cols) }

// Expand is what Adapt does after Shrink, for a device that does not fuse them.
func Expand(d Layers, y, u Tensor, copies int, targets []Target) {
	for i, t := range targets {
		d.MatMul(t.Output(y, copies), t.Input(u, i), t.B, Product{Scale: 1, TransB: true, Batch: copies})
	}
}

// ExpandBackward is what AdaptBackward does before ShrinkBackward.
func ExpandBackward(d Layers, du, dy Tensor, copies int, targets []Target) {
	for i, t := range targets {
		d.MatMul(t.Input(du, i), t.Output(dy, copies), t.B, Product{Scale: 1, Batch: copies})
	}
}
