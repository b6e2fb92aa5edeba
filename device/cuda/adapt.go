//go:build cuda

package cuda

import "github.com/ndlora/ndl/device"

// targetArguments mirrors Targets in lora.cu.
type targetArguments struct {
	At          [3]targetArgument
	Count, Rank int32
}

type targetArgument struct {
	B           address
	Column, Out int32
}

// adapting is a call to Adapt or AdaptBackward, as the kernels of both halves take it.
type adapting struct {
	program
	lora    loraArguments
	targets targetArguments
	shape   adaptedShape
}

// adaptedShape is what decides whether those kernels are the faster way.
type adaptedShape struct {
	kernel                             string
	copies, rows, in, out, rank, ranks int
	drops                              bool
}

// adaptingOf reports whether the kernels can take a call: a block must hold all ranks, in whole tiles.
// y and u may be their gradients, and dx may be absent.
func adaptingOf(kernel string, dx, y, u, x device.Tensor, l device.LoRA, targets []device.Target) (call adapting, ok bool) {
	p, passes := loraProgram(u.Cols)
	rank := u.Cols / len(targets)
	if passes > 1 || rank%16 != 0 || len(targets) > len(call.targets.At) || widest(x.Cols, dx, u, x, l.A) != vector {
		return call, false
	}
	call = adapting{
		program: p, lora: loraArgumentsOf(x, l), targets: targetArguments{Count: int32(len(targets)), Rank: int32(rank)},
		shape: adaptedShape{kernel: kernel, copies: l.Copies, rows: x.Rows, in: x.Cols, rank: rank, ranks: u.Cols, drops: l.Dropout.Rate > 0},
	}
	for i, t := range targets {
		output := t.Output(y, l.Copies)
		if widest(output.Cols, output, t.B) != vector {
			return call, false
		}
		call.targets.At[i] = targetArgument{addressOf(narrow(t.B)), int32(t.Column), int32(output.Cols)}
		call.shape.out += output.Cols
	}
	return call, true
}

// fuseLoRA launches a block for each so many rows of a copy.
func (d *Device) fuseLoRA(call adapting, rows, shared int, first, second, third device.Tensor) {
	g := grid{ceilDiv(int(call.lora.Rows), rows), 1, call.shape.copies, tileThreads, shared}
	d.launch(kernel{call.program, call.shape.kernel}, g, narrow(first), narrow(second), narrow(third), call.lora, call.targets)
}

// stagesShared is the size of two Stages.
func (call adapting) stagesShared() int {
	return 2 * 2 * (backwardRows*(backwardCols+8) + backwardCols*(call.shape.ranks+8))
}

// Adapt implements device.Layers.
func (d *Device) Adapt(y, u, x device.Tensor, l device.LoRA, targets []device.Target) {
	apart := func() {
		d.Shrink(u, x, l)
		device.Expand(d, y, u, l.Copies, targets)
	}
	call, ok := adaptingOf("adapt", device.Tensor{}, y, u, x, l, targets)
	if !ok {
		apart()
		return
	}
	d.faster(call.shape, worthTiming(1, x.Rows, x.Cols, call.shape.out), apart, func() { d.fuseLoRA(call, shrinkRows, 0, y, u, x) })
}

// AdaptBackward implements device.Layers.
func (d *Device) AdaptBackward(dx, dA, du, dy, x device.Tensor, l device.LoRA, targets []device.Target) {
	call, ok := adaptingOf("adapt_backward", dx, dy, du, x, l, targets)
	if !ok || dx.Absent() {
		device.ExpandBackward(d, du, dy, l.Copies, targets)
		d.ShrinkBackward(dx, dA, du, x, l)
		return
	}
	apart := func() {
		device.ExpandBackward(d, du, dy, l.Copies, targets)
		d.shrinkBackwardInput(dx, du, l)
	}
	d.faster(call.shape, worthTiming(1, x.Rows, x.Cols, call.shape.out), apart,
		func() { d.fuseLoRA(call, backwardRows, call.stagesShared(), dx, du, dy) })
	d.shrinkBackwardWeight(dA, du, x, l)
}
