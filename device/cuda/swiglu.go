//go:build cuda

package cuda

import (
	"math"

	"github.com/ndlora/ndl/device"
)

// These sizes are those of fused.cu.
const (
	fusedSide, fusedDepth = 128, 64
	fusedShared           = 4 * fusedSide * (fusedDepth + 8) * 2
	fusedBand             = 16 // blocks
)

// SwiGLU implements device.Layers.
func (d *Device) SwiGLU(mid, gateUp, x device.Tensor, w device.Weight, terms device.Terms) {
	apart := func() {
		d.Project(gateUp, x, w, terms)
		d.byElement("pointwise.cu", "swiglu", mid.Rows, mid.Cols, narrow(mid), narrow(gateUp))
	}
	if terms.Add || !terms.Bias.Absent() {
		apart()
		return
	}
	d.fuseIfFaster(apart, forwardFusion(mid, gateUp, x, w))
}

// SwiGLUBackward implements device.Layers.
func (d *Device) SwiGLUBackward(dGateUp, dMid, dy, gateUp device.Tensor, down device.Weight, add bool) {
	apart := func() {
		d.ProjectBackward(dMid, dy, down, add)
		d.byElement("pointwise.cu", "swiglu_backward", dMid.Rows, dMid.Cols, narrow(dGateUp), narrow(dMid), narrow(gateUp))
	}
	if add || dGateUp.Addr() == gateUp.Addr() { // it could not be timed without spoiling its input
		apart()
		return
	}
	d.fuseIfFaster(apart, backwardFusion(dGateUp, dy, gateUp, down))
}

// fusion is a call to a kernel of fused.cu.
type fusion struct {
	fusedShape
	blockCols int // of mid, that a block covers
	tensors   []any
}

// fusedShape is a kernel with the sizes of mid [rows, width] and of the product's sum.
type fusedShape struct {
	kernel             string
	rows, width, depth int
}

func forwardFusion(mid, gateUp, x device.Tensor, w device.Weight) fusion {
	return fusion{fusedShape{"project_swiglu", x.Rows, mid.Cols, x.Cols}, fusedSide / 2,
		[]any{narrow(mid), narrow(gateUp), narrow(x), rowsOf(w)}}
}

func backwardFusion(dGateUp, dy, gateUp device.Tensor, down device.Weight) fusion {
	return fusion{fusedShape{"project_swiglu_backward", dy.Rows, down.In, dy.Cols}, fusedSide,
		[]any{narrow(dGateUp), narrow(gateUp), narrow(dy), rowsOf(down)}}
}

func (d *Device) fuse(f fusion) {
	down := ceilDiv(f.rows, fusedSide)
	g := grid{min(down, fusedBand), ceilDiv(f.width, f.blockCols), ceilDiv(down, fusedBand), tileThreads, fusedShared}
	d.launch(kernel{vectorized("fused.cu", vector), f.kernel}, g, append([]any{f.rows, f.width, f.depth}, f.tensors...)...)
}

// fuseIfFaster runs SwiGLU apart or fused. Which wins depends on how far a GPU's tensor cores outrun its
// memory, and on how near cuBLASLt comes to their limit.
func (d *Device) fuseIfFaster(apart func(), f fusion) {
	if widest(f.width, f.tensors...) != vector || 2*f.width*f.depth > math.MaxInt32 {
		apart()
		return
	}
	d.faster(f.fusedShape, worthTiming(1, f.rows, f.depth, f.width), apart, func() { d.fuse(f) })
}
