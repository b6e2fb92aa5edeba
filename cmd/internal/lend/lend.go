// Package lend turns the flags that ndl-worker and ndl-coord share into a worker's hardware.
package lend

import (
	"errors"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/hardware"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/worker"
)

// Devices is what the user lets a run have of this machine.
type Devices struct {
	choice    hardware.Choice
	maxMemory Bytes
}

// FlagNames are the flags that Devices adds.
var FlagNames = []string{"gpus", "cpu", "max-memory"}

// Flags adds --gpus, --cpu and --max-memory.
func (d *Devices) Flags(flags *pflag.FlagSet) {
	d.choice.Flags(flags)
	flags.Var(&d.maxMemory, "max-memory", "the most memory to use on each device, such as 8GB (default all that is free)")
}

// Worker picks the devices. Call it first, since it may hand the process over to its twin.
func (d *Devices) Worker() (worker.Options, error) {
	offers, err := d.choice.Pick()
	if err != nil {
		return worker.Options{}, err
	}
	o := worker.Options{Devices: offers, MaxMemory: int64(d.maxMemory), Build: cli.Version()}
	if offers[0].Backend == "cuda" {
		o.GPUs = &worker.GPUs{Loopback: hardware.Loopback, NewID: hardware.NewID, Join: hardware.Join, Read: read}
	}
	return o, nil
}

func read(gpu device.Info) (cluster.Reading, error) {
	r, err := hardware.Read(gpu)
	return cluster.Reading(r), err
}

// Bytes is a flag's value: a size with its unit.
type Bytes int64

func (b Bytes) String() string {
	if b == 0 {
		return ""
	}
	return humanize.Bytes(uint64(b))
}

// Type names the value in help texts.
func (Bytes) Type() string { return "size" }

// Set refuses a size under a kilobyte, which can only be a number without its unit.
func (b *Bytes) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n < humanize.KByte || n > math.MaxInt64 {
		return errors.New("write a size with its unit, such as 8GB or 512MiB")
	}
	*b = Bytes(n)
	return nil
}
