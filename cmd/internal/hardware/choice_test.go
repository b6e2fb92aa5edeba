package hardware

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ndlora/ndl/device"
)

func ExampleChoice() {
	var choice Choice
	flags := pflag.NewFlagSet("ndl", pflag.ExitOnError)
	choice.Flags(flags)
	flags.Parse([]string{"--cpu"})

	offers, err := choice.Pick()
	fmt.Println(len(offers), offers[0].Backend, err)
	// Output: 1 cpu <nil>
}

func TestListsOfGPUs(t *testing.T) {
	var machine []device.Offer
	for i := range 4 {
		machine = append(machine, device.Offer{Info: device.Info{Index: i}})
	}
	pick := func(text string) string {
		var list gpuList
		if err := list.Set(text); err != nil {
			return err.Error()
		}
		offers, err := list.among(machine)
		if err != nil {
			return err.Error()
		}
		var numbers []int
		for _, offer := range offers {
			numbers = append(numbers, offer.Index)
		}
		return fmt.Sprint(numbers)
	}
	for text, want := range map[string]string{
		"all": "[0 1 2 3]", "ALL": "[0 1 2 3]", "0-3": "[0 1 2 3]", "0,2": "[0 2]", "3": "[3]", "3, 0 - 1": "[3 0 1]",
		"4": "there is no GPU 4: this machine has GPUs 0-3", "0-2,1": "GPU 1 is named twice",
		"": "write 0-3", "0,": "write 0-3", "-1": "write 0-3", "3-1": "write 0-3", "0--3": "write 0-3",
		"0;1": "write 0-3", "cuda:0": "write 0-3", "0-9999999999": "write 0-3",
	} {
		if got := pick(text); !strings.Contains(got, want) {
			t.Errorf("--gpus %q gives %q, want %q", text, got, want)
		}
	}
}
