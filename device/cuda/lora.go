//go:build cuda

package cuda

import "github.com/ndlora/ndl/device"

// These sizes are those of lora.cu.
const (
	maxRankTiles               = 4
	shrinkRows                 = 32
	backwardRows, backwardCols = 64, 128
)

// loraArguments mirrors LoRA in lora.cu.
type loraArguments struct {
	A, Keys         matrix
	Rows, In, Rank  int32
	Site, Threshold uint32
	Scale           float32
}

func loraArgumentsOf(x device.Tensor, l device.LoRA) loraArguments {
	return loraArguments{
		A: matrixOf(narrow(l.A)), Keys: whole(l.Dropout.Keys),
		Rows: int32(x.Rows / l.Copies), In: int32(x.Cols), Rank: int32(l.A.Rows / l.Copies),
		Site: l.Dropout.Site, Threshold: l.Dropout.Threshold(), Scale: l.Scale / (1 - l.Dropout.Rate),
	}
}

// loraProgram suits a rank, which its blocks take in so many even passes.
func loraProgram(rank int) (p program, passes int) {
	tiles := max(ceilDiv(rank, 16), 1)
	passes = ceilDiv(tiles, maxRankTiles)
	return program{"lora.cu", [2]constant{{"RANK_TILES", ceilDiv(tiles, passes)}}}, passes
}

// Shrink implements device.Layers.
func (d *Device) Shrink(u, x device.Tensor, l device.LoRA) {
	if l.Dropout.Rate == 0 {
		d.MatMul(u, x, l.A, device.Product{Scale: l.Scale, TransB: true, Batch: l.Copies})
		return
	}
	d.requireVectors("LoRA", x, l.A)
	p, passes := loraProgram(u.Cols)
	d.launch(kernel{p, "shrink"}, grid{ceilDiv(x.Rows/l.Copies, shrinkRows), passes, l.Copies, tileThreads, 0},
		narrow(u), narrow(x), loraArgumentsOf(x, l))
}

// ShrinkBackward implements device.Layers.
func (d *Device) ShrinkBackward(dx, dA, du, x device.Tensor, l device.LoRA) {
	if l.Dropout.Rate > 0 {
		d.requireVectors("LoRA", dx, x, l.A)
		du = d.inVectors(narrow(du))
	}
	d.shrinkBackwardWeight(dA, du, x, l)
	d.shrinkBackwardInput(dx, du, l)
}

func (d *Device) shrinkBackwardWeight(dA, du, x device.Tensor, l device.LoRA) {
	if l.Dropout.Rate == 0 || x.Len() == 0 {
		d.MatMul(dA, du, x, device.Product{Scale: l.Scale, TransA: true, Add: true, Batch: l.Copies})
		return
	}
	args := loraArgumentsOf(x, l)
	p, passes := loraProgram(int(args.Rank))
	down, across := ceilDiv(x.Rows/l.Copies, backwardRows), ceilDiv(x.Cols, backwardCols)

	// dA is too small to occupy the GPU, so several blocks share each tile's sum over the rows.
	splits := min(down, ceilDiv(3*d.processors, across*passes*l.Copies))
	parts := d.fit(&d.parts, device.F32, splits*dA.Rows, dA.Cols)
	d.launch(kernel{p, "shrink_backward_weight"}, grid{splits * passes, across, l.Copies, tileThreads, 0}, parts, splits, du, narrow(x), args)
	d.addParts(dA, parts, args.Scale)
}

func (d *Device) shrinkBackwardInput(dx, du device.Tensor, l device.LoRA) {
	if l.Dropout.Rate == 0 {
		d.MatMul(dx, du, l.A, device.Product{Scale: l.Scale, Batch: l.Copies})
		return
	}
	p, _ := loraProgram(l.A.Rows / l.Copies)
	g := grid{ceilDiv(dx.Rows/l.Copies, backwardRows), ceilDiv(dx.Cols, backwardCols), l.Copies, tileThreads, 0}
	d.launch(kernel{p, "shrink_backward_input"}, g, narrow(dx), du, loraArgumentsOf(dx, l))
}

// inVectors returns t or, if its rows are not whole aligned vectors, a copy padded with zeros.
func (d *Device) inVectors(t device.Tensor) device.Tensor {
	if t.Rows == 0 || widest(t.Cols, t) == vector {
		return t
	}
	padded := d.fit(&d.spare, t.Type, t.Rows, roundUp(t.Cols, vector))
	d.Zero(padded)
	d.Copy(padded.Columns(0, t.Cols), t)
	return padded
}
