package devicetest_test

import (
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/device/devicetest"
)

// A back end calls Run from a test of its own.
func ExampleRun() {
	testConformance := func(t *testing.T) {
		devicetest.Run(t, func() (device.Device, error) { return cpu.Open(device.BF16) })
	}
	_ = testConformance
}
