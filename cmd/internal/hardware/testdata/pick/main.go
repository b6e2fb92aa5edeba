// Command pick prints the devices that its flags choose.
package main

import (
	"fmt"
	"log"

	"github.com/spf13/pflag"

	"github.com/ndlora/ndl/cmd/internal/hardware"
)

func main() {
	var choice hardware.Choice
	choice.Flags(pflag.CommandLine)
	pflag.Parse()
	offers, err := choice.Pick()
	if err != nil {
		log.Fatal(err)
	}
	for _, offer := range offers {
		fmt.Printf("%s:%d ", offer.Backend, offer.Index)
	}
}
