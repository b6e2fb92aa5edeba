package cpu_test

import (
	"fmt"
	"log"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
)

func ExampleOpen() {
	d, err := cpu.Open(device.BF16)
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()

	w, err := d.Freeze(device.Encode(device.BF16, []float32{1, 0, 0, 1, 1, 1}), 3, 2, false)
	if err != nil {
		log.Fatal(err)
	}
	var x, y device.Tensor
	if _, err := device.Allocate(d, func(a *device.Arena) {
		x, y = a.New(device.BF16, 1, 2), a.New(device.BF16, 1, 3)
	}); err != nil {
		log.Fatal(err)
	}
	d.Write(x, device.Encode(device.BF16, []float32{3, 4}))
	d.Project(y, x, w, device.Terms{})
	fmt.Println(device.Floats(d, y))
	// Output: [3 4 7] <nil>
}
