//go:build linux

package e2e

import (
	"context"
	"errors"
	"log"
	"math"
	"os"
	"slices"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/internal/standin"
	"github.com/ndlora/ndl/worker"
)

// faultyVariable turns the test binary into a worker of the coordinator that it names.
const faultyVariable = "NDL_E2E_FAULTY_WORKER"

// faultyWorker starts a worker whose device obeys its Switch: a stand-in GPU, or a CPU that
// fails in the same ways.
func (s *site) faultyWorker() *process {
	s.t.Helper()
	if gpus > 0 {
		standin.Require(s.t)
		return s.worker()
	}
	self, err := os.Executable()
	must(s.t, err)
	faults := standin.NewSwitch(s.t)
	p := spawn(s.t, s.dir, slices.Concat(s.env, []string{faults.Env(), faultyVariable + "=" + s.address}), self)
	p.faults, s.workers = faults, append(s.workers, p)
	return p
}

func runFaultyWorker(address string) error {
	offer := cpu.Offer()
	offer.Open = func(precision device.Type) (device.Device, error) {
		d, err := cpu.Open(precision)
		return &faultyDevice{Device: d}, err
	}
	o := worker.Options{Devices: []device.Offer{offer}, Keys: cluster.FindKeys, Wait: patience, Log: log.Printf}
	if err := o.Coordinator.Set(address); err != nil {
		return err
	}
	return worker.Run(context.Background(), o)
}

type faultyDevice struct {
	device.Device
	spent  bool // NaNOnce
	sticky error
}

func currentFault() standin.Fault {
	fault, _ := os.ReadFile(os.Getenv(standin.FaultsVariable))
	return standin.Fault(fault)
}

func (d *faultyDevice) Embed(x device.Tensor, table device.Weight, ids device.Tensor) {
	d.Device.Embed(x, table, ids)
	switch fault := currentFault(); {
	case fault == standin.Hang:
		time.Sleep(patience)
	case fault == standin.Sticky:
		d.sticky = errors.New("CUDA_ERROR_ILLEGAL_ADDRESS")
	case fault == standin.NaN || fault == standin.NaNOnce && !d.spent:
		d.spent = true
		d.Write(x.Slice(0, 1).Columns(0, 1), device.Encode(x.Type, []float32{float32(math.NaN())}))
	}
}

func (d *faultyDevice) Read(dst []byte, src device.Tensor) error {
	return errors.Join(d.Device.Read(dst, src), d.sticky)
}

func (d *faultyDevice) Sync() error { return errors.Join(d.Device.Sync(), d.sticky) }
