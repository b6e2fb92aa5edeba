//go:build cuda

package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"runtime"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cuda"
	"github.com/ndlora/ndl/nccl"
)

// Every rank runs this, with the id that rank 0 made. Here there is one.
func ExampleJoin() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	offers, err := cuda.Discover()
	check(err)
	d, err := offers[0].Open(device.BF16)
	check(err)
	defer d.Close()

	id, err := nccl.NewID()
	check(err)
	group, err := nccl.Join(context.Background(), d, id, 0, 1)
	check(err)
	defer group.Close()

	var gradient device.Tensor
	_, err = device.Allocate(d, func(a *device.Arena) { gradient = a.New(device.F32, 1, 2) })
	check(err)
	d.Write(gradient, device.Raw([]float32{1, 2}))
	check(errors.Join(group.AllReduce(gradient), group.Wait()))
	fmt.Println(device.Floats(d, gradient))
	// Output: [1 2] <nil>
}
