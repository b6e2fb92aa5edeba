package cpu

import "github.com/ndlora/ndl/device"

// An operation is done when it returns, and keeps all cores busy. So there is nothing to record or overlap.

func (d *processor) Repeat(_ any, _ device.Tokens, work func()) { work() }

func (d *processor) Aside(work func()) { work() }

func (d *processor) Rejoin() {}
