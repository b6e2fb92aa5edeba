//go:build cuda

package cuda_test

import (
	"fmt"
	"log"
	"runtime"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cuda"
)

func ExampleDiscover() {
	offers, err := cuda.Discover()
	if err != nil {
		log.Fatal(err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d, err := offers[0].Open(device.BF16)
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()

	var x device.Tensor
	if _, err := device.Allocate(d, func(a *device.Arena) { x = a.New(device.BF16, 1, 3) }); err != nil {
		log.Fatal(err)
	}
	d.Write(x, device.Encode(device.BF16, []float32{1, 2, 3}))
	d.Add(x, x)
	fmt.Println(device.Floats(d, x))
	// Output: [2 4 6] <nil>
}
