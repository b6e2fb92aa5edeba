//go:build cuda

package cuda

import "github.com/ndlora/ndl/device"

// Copy implements device.Layers.
func (d *Device) Copy(dst, src device.Tensor) {
	d.byElement("pointwise.cu", "convert", dst.Rows, dst.Cols, dst, src)
}

// Add implements device.Layers.
func (d *Device) Add(dst, src device.Tensor) {
	d.byElement("pointwise.cu", "add", dst.Rows, dst.Cols, dst, src)
}

// addParts is sum += scale · Σ parts, which are shaped as sum and lie one below the other.
func (d *Device) addParts(sum, parts device.Tensor, scale float32) {
	d.byElement("pointwise.cu", "add_parts", sum.Rows, sum.Cols, wide(sum), parts, parts.Rows/sum.Rows, scale)
}

// Embed implements device.Layers.
func (d *Device) Embed(x device.Tensor, table device.Weight, ids device.Tensor) {
	d.byElement("pointwise.cu", "embed", x.Rows, x.Cols, narrow(x), rowsOf(table), table.Out, whole(ids), ids.Rows, d.progress.address)
}

// RMSNorm implements device.Layers.
func (d *Device) RMSNorm(y, x, gain device.Tensor, eps float32) {
	d.norm("rms_norm", x, gain.Cols, eps, narrow(y), narrow(x), wide(gain))
}

// RMSNormBackward implements device.Layers.
func (d *Device) RMSNormBackward(dx, dy, x, gain device.Tensor, eps float32) {
	d.norm("rms_norm_backward", x, gain.Cols, eps, narrow(dx), narrow(dy), narrow(x), wide(gain))
}

func (d *Device) norm(name string, x device.Tensor, n int, eps float32, tensors ...any) {
	width := widest(n, tensors...)
	runs, lanes := x.Cols/n, lanesFor(n/width, warpThreads)
	d.launch(kernel{vectorized("norm.cu", width), name}, covering(x.Rows*runs*lanes),
		append([]any{x.Rows, runs, n, lanes, eps}, tensors...)...)
}

// Project implements device.Layers.
func (d *Device) Project(y, x device.Tensor, w device.Weight, terms device.Terms) {
	start := terms.Residual
	if terms.Add {
		start = y
	}
	d.multiply(y, x, rowsOf(w), start, terms.Bias, device.Product{Scale: 1, TransB: true})
	if terms.Add && !terms.Residual.Absent() {
		d.Add(y, terms.Residual)
	}
}

// ProjectBackward implements device.Layers.
func (d *Device) ProjectBackward(dx, dy device.Tensor, w device.Weight, add bool) {
	d.MatMul(dx, dy, rowsOf(w), device.Product{Scale: 1, Add: add})
}
