//go:build cuda

package cuda

import (
	"errors"
	"fmt"

	"github.com/ndlora/ndl/device"
)

// product is a plan with the algorithm that was chosen for it.
type product struct {
	*plan
	algorithm int
	name      string
}

const (
	maxProducts   = 4096 // plans that are kept: a server meets ever new token counts
	candidates    = 8    // algorithms that are timed
	maxTrialBytes = 64 << 20
)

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
	inPlaceOnly := false
	d.queue(made.name, func() error {
		err := d.blas.multiply(made.plan, made.algorithm, o, d.lane)
		if inPlaceOnly = errors.Is(err, errNotSupported) && start != c; inPlaceOnly {
			return nil
		}
		return err
	})
	// Some algorithms add only to their own output, and the heuristic, which sees no addresses, may offer one.
	if inPlaceOnly {
		d.Copy(c, start)
		d.multiply(c, a, b, c, bias, p)
	}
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
	m, k, n := key.sizes()
	made, wanted := product{name: fmt.Sprintf("product %d x [%d, %d] [%d, %d]", key.batch, m, k, k, n)}, 1
	if worthTiming(key.batch, m, k, n) && d.makeRepeatable(key, &o) {
		wanted = candidates
	}
	var err error
	if made.plan, err = d.blas.plan(key, o.bias, wanted); err != nil {
		d.fail(made.name, err)
		return made
	}
	if len(made.algorithms) > 1 {
		made.algorithm = d.choose(fmt.Sprint(key), len(made.algorithms), func(algorithm int) error {
			return d.blas.multiply(made.plan, algorithm, o, d.lane)
		})
	}
	// The driver loads a kernel at its first launch, which then waits for the whole GPU.
	if r := (routine{made.algorithms[made.algorithm], key.transA, key.transB, key.biased, key.matrices[3].element}); !d.loaded[r] {
		d.loaded[r] = true
		d.fail(made.name, d.wait())
	}
	d.products[key] = made
	return made
}

// makeRepeatable sends a product that adds to its output into scratch memory, unless it is too large.
func (d *Device) makeRepeatable(key problem, o *operands) bool {
	if o.beta == 0 || o.matrices[2] != o.matrices[3] {
		return true
	}
	out := key.matrices[3]
	if key.batch*out.cols*out.lead*out.element.Size() > maxTrialBytes {
		return false
	}
	o.matrices[3] = addressOf(d.fit(&d.parts, out.element, key.batch*out.cols, out.lead))
	return true
}

func (d *Device) forgetProducts() {
	d.forgetGraphs()
	for _, made := range d.products {
		made.destroy()
	}
	clear(d.products)
	clear(d.loaded)
}

// sizes are those of the row-major product [m, k] · [k, n].
func (p problem) sizes() (m, k, n int) {
	k = p.matrices[0].cols
	if p.transA {
		k = p.matrices[0].rows
	}
	return p.matrices[3].cols, k, p.matrices[3].rows
}
