//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/cu"

	"github.com/ndlora/ndl/device"
)

// product is a plan with the algorithm that was chosen for it.
type product struct {
	*plan
	algorithm int
	name      string
}

// maxProducts bounds the plans that are kept, since a server meets ever new token counts.
const maxProducts = 4096

// MatMul implements device.Layers.
func (d *Device) MatMul(c, a, b device.Tensor, p device.Product) {
	var start device.Tensor
	if p.Add {
		start = c
	}
	d.multiply(c, a, b, start, device.Tensor{}, p)
}

// multiply is c = scale · a b + start + bias, where either term may be absent, and start may be c.
// cuBLASLt is column-major, so it sees every tensor transposed and computes cᵀ = bᵀ aᵀ.
func (d *Device) multiply(c, a, b, start, bias device.Tensor, p device.Product) {
	if d.err != nil || c.Len() == 0 {
		return
	}
	if a.Len() == 0 {
		if start.Absent() {
			d.Zero(c)
		}
		return
	}
	o := operands{bias: addressOf(holding(c.Type, bias)), alpha: p.Scale, beta: 1}
	if start.Absent() {
		start, o.beta = c, 0
	}
	key := problem{batch: max(p.Batch, 1), transA: p.TransB, transB: p.TransA, biased: !bias.Absent()}
	for i, t := range [4]device.Tensor{narrow(b), narrow(a), holding(c.Type, start), c} {
		key.matrices[i], o.matrices[i] = layoutOf(t, key.batch), addressOf(t)
	}
	// A plan serves any bias that is aligned as well as its output.
	key.matrices[3].alignment = min(key.matrices[3].alignment, alignmentOf(bias.Addr()))

	made, ok := d.products[key]
	if !ok {
		made = d.newProduct(key, o)
	}
	d.queue(made.name, func() error { return d.blas.multiply(made.plan, made.algorithm, o, d.stream) })
}

func layoutOf(t device.Tensor, batch int) layout {
	l := layout{element: t.Type, rows: t.Cols, cols: t.Rows / batch, lead: max(t.Stride, t.Cols)}
	// Whatever divides the first row's address and the stride divides every row's.
	l.alignment = alignmentOf(t.Addr() | uintptr(l.lead*t.Type.Size()))
	return l
}

// alignmentOf is the greatest power of two that divides n, up to the 256 that cuBLASLt assumes.
func alignmentOf(n uintptr) int {
	n |= 256
	return int(n & -n)
}

func (d *Device) newProduct(key problem, o operands) product {
	if len(d.products) >= maxProducts {
		d.forgetProducts()
	}
	made, wanted := product{name: key.String()}, 1
	if key.worthTiming() && (o.beta == 0 || o.matrices[2] != o.matrices[3]) { // a product that adds to its output cannot be run twice
		wanted = candidates
	}
	var err error
	if made.plan, err = d.blas.plan(key, o.bias, wanted); err != nil {
		d.fail(made.name, err)
		return made
	}
	if len(made.algorithms) > 1 {
		made.algorithm, err = d.choose(key, made.plan, o)
		d.fail(made.name, err)
	}
	d.products[key] = made
	return made
}

func (d *Device) forgetProducts() {
	for _, made := range d.products {
		made.destroy()
	}
	clear(d.products)
}

// sizes are those of the row-major product [m, k] · [k, n].
func (p problem) sizes() (m, k, n int) {
	k = p.matrices[0].cols
	if p.transA {
		k = p.matrices[0].rows
	}
	return p.matrices[3].cols, k, p.matrices[3].rows
}

func (p problem) String() string {
	m, k, n := p.sizes()
	return fmt.Sprintf("product %d x [%d, %d] [%d, %d]", p.batch, m, k, k, n)
}

const (
	candidates = 8
	timedRuns  = 4
)

// worthTiming picks out the large, round shapes of training. Those of prompts and short
// rows seldom come twice.
func (p problem) worthTiming() bool {
	m, k, n := p.sizes()
	return p.batch*m*k*n >= 1<<31 && (m|k|n)%64 == 0
}

// choose returns the fastest of a plan's algorithms. They round differently, so the choice is
// remembered, and later runs give the same bits.
func (d *Device) choose(key problem, p *plan, o operands) (int, error) {
	if err := d.wait(); err != nil {
		return 0, err
	}
	choice, err := remember(fmt.Sprintf("%s %d %#v", d.info.Name, blasVersion(), key), ".choice", func() ([]byte, error) {
		best, err := d.fastest(p, o)
		return []byte{byte(best)}, err
	})
	if err != nil {
		return 0, err
	}
	return min(int(choice[0]), len(p.algorithms)-1), nil
}

func (d *Device) fastest(p *plan, o operands) (best int, err error) {
	begin, beginErr := d.event(cu.DefaultEvent)
	end, endErr := d.event(cu.DefaultEvent)
	if err := cmp.Or(beginErr, endErr); err != nil {
		return 0, err
	}
	least := math.Inf(1)
	for algorithm := range p.algorithms {
		// The first run loads the algorithm's code, and keeps the GPU busy while the rest are queued.
		if d.blas.multiply(p, algorithm, o, d.stream) != nil {
			continue
		}
		err = begin.Record(d.stream)
		for range timedRuns {
			err = cmp.Or(err, d.blas.multiply(p, algorithm, o, d.stream))
		}
		if err = cmp.Or(err, end.Record(d.stream), d.wait()); err != nil {
			return 0, err
		}
		elapsed, err := begin.Elapsed(end)
		if err != nil {
			return 0, err
		}
		// A later candidate must win by more than the clock's noise.
		if elapsed < 0.98*least {
			best, least = algorithm, elapsed
		}
	}
	return best, nil
}
