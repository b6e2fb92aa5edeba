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
	devicetest.Run(t, func() (device.Device, error) { return gpu.Open(device.BF16) })
}

func TestGolden(t *testing.T) { golden.Run(t, device.BF16, firstGPU(t).Open) }
