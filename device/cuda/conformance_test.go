//go:build cuda

package cuda

import (
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/devicetest"
	"github.com/ndlora/ndl/internal/golden"
)

func firstGPU(t testing.TB) device.Offer {
	t.Helper()
	offers, err := Discover()
	if err != nil {
		t.Fatal(err)
	}
	return offers[0]
}

func TestConformance(t *testing.T) {
	gpu := firstGPU(t)
	devicetest.Run(t, func() (device.Device, error) {
		d, err := open(gpu.Info, device.BF16)
		return fusing{d}, err
	})
}

// fusing takes the fused kernels wherever they apply. Left to itself, a device tries them on large
// shapes alone; the suite's other cases cover the way that is not fused.
type fusing struct{ *Device }

func (d fusing) SwiGLU(mid, gateUp, x device.Tensor, w device.Weight, terms device.Terms) {
	if terms != (device.Terms{}) {
		d.Device.SwiGLU(mid, gateUp, x, w, terms)
		return
	}
	d.fuse(forwardFusion(mid, gateUp, x, w))
}

func (d fusing) SwiGLUBackward(dGateUp, dMid, dy, gateUp device.Tensor, down device.Weight, add bool) {
	if add {
		d.Device.SwiGLUBackward(dGateUp, dMid, dy, gateUp, down, add)
		return
	}
	d.fuse(backwardFusion(dGateUp, dy, gateUp, down))
}

func (d fusing) Adapt(y, u, x device.Tensor, l device.LoRA, targets []device.Target) {
	call, _ := adaptingOf("adapt", device.Tensor{}, y, u, x, l, targets)
	d.fusions[call.shape] = 1
	d.Device.Adapt(y, u, x, l, targets)
}

func (d fusing) AdaptBackward(dx, dA, du, dy, x device.Tensor, l device.LoRA, targets []device.Target) {
	call, _ := adaptingOf("adapt_backward", dx, dy, du, x, l, targets)
	d.fusions[call.shape] = 1
	d.Device.AdaptBackward(dx, dA, du, dy, x, l, targets)
}

func TestGolden(t *testing.T) { golden.Run(t, device.BF16, firstGPU(t).Open) }
