package cpu_test

import (
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
	"github.com/ndlora/ndl/device/devicetest"
	"github.com/ndlora/ndl/internal/golden"
)

var precisions = []device.Type{device.BF16, device.F32}

func TestConformance(t *testing.T) {
	for _, set := range kernel.Supported() {
		for _, precision := range precisions {
			t.Run(set.Name+"/"+precision.String(), func(t *testing.T) {
				t.Setenv("NDL_CPU", set.Name)
				open := func() (device.Device, error) { return cpu.Open(precision) }
				devicetest.Run(t, open)
				devicetest.RunOddWidths(t, open)
			})
		}
	}
}

func TestGolden(t *testing.T) {
	for _, precision := range precisions {
		t.Run(precision.String(), func(t *testing.T) { golden.Run(t, precision, cpu.Open) })
	}
}
