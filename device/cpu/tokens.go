package cpu

import "github.com/ndlora/ndl/device"

// tokens is the device's own copy of an arrangement.
type tokens struct {
	pieces    []device.Piece
	spans     []device.Span // holds the pieces' Past
	positions []int         // of each token
	reach     int           // one more than the largest position
	blocks    []queryBlock  // room for attention to plan in
	shares    []share
}

func (t *tokens) Len() int { return len(t.positions) }

func (d *processor) Arrange(pieces []device.Piece) device.Tokens {
	t := &d.tokens
	t.pieces, t.spans, t.positions, t.reach = t.pieces[:0], t.spans[:0], t.positions[:0], 0
	for _, p := range pieces {
		if p.Len < 0 || p.Position < 0 {
			d.failf("a piece cannot have %d tokens from position %d", p.Len, p.Position)
		}
		t.spans = append(t.spans, p.Past...)
		p.Past = t.spans[len(t.spans)-len(p.Past):]
		t.pieces = append(t.pieces, p)
		for i := range p.Len {
			t.positions = append(t.positions, p.Position+i)
			t.reach = max(t.reach, p.Position+i+1)
		}
	}
	return t
}

// arranged returns the tokens, and the number of streams in so many rows.
func (d *processor) arranged(t device.Tokens, rows int) (*tokens, int) {
	if t != &d.tokens {
		d.failf("the tokens were not arranged on this device")
	}
	return &d.tokens, d.blocks(rows, d.tokens.Len())
}

func (d *processor) Rotate(x, angles tensor, arrangement device.Tokens, inverse bool) {
	t, _ := d.arranged(arrangement, x.Rows)
	size := angles.Cols
	rows, table, heads := d.view(x, x.Rows, x.Cols), d.typed(angles, device.F32, angles.Rows, size), d.blocks(x.Cols, size)
	if t.reach > angles.Rows {
		d.failf("position %d is beyond the %d that have angles", t.reach-1, angles.Rows)
	}
	sign := float32(1)
	if inverse {
		sign = -1
	}
	d.each(x.Rows, x.Cols, func(w *worker, lo, hi int) {
		for r := lo; r < hi; r++ {
			head, cos := rows.From(r, 0), table.From(t.positions[r%t.Len()], 0)
			head.Stride, cos.Stride = size*head.Type.Size(), 0
			w.Rotate(head, head.From(0, size/2), cos, cos.From(0, size/2), heads, size/2, sign)
		}
	})
}
