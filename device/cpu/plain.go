package cpu

import "github.com/ndlora/ndl/device"

// An operation is done when it returns, and keeps all cores busy. So there is nothing to record,
// to overlap, or to save by joining calls.

func (d *processor) Repeat(_ any, _ device.Tokens, work func()) { work() }

func (d *processor) Aside(work func()) { work() }

func (d *processor) Rejoin() {}

func (d *processor) Adapt(y, u, x tensor, l device.LoRA, targets []device.Target) {
	d.Shrink(u, x, l)
	device.Expand(d, y, u, l.Copies, targets)
}

func (d *processor) AdaptBackward(dx, dA, du, dy, x tensor, l device.LoRA, targets []device.Target) {
	device.ExpandBackward(d, du, dy, l.Copies, targets)
	d.ShrinkBackward(dx, dA, du, x, l)
}
