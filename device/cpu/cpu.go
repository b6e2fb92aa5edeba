package cpu

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

type (
	tensor = device.Tensor
	view   = kernel.View
)

// processor implements device.Device.
type processor struct {
	*kernel.Set
	precision device.Type
	team      *team
	regions   map[*region]bool
	shelf     []byte // room for more weights
	tokens    tokens
	product   product
	partials  scratch // what one round of an operation leaves for the next
	err       error
}

// Open starts a device that computes in BF16 or F32 on GOMAXPROCS cores.
func Open(precision device.Type) (device.Device, error) {
	if precision != device.BF16 && precision != device.F32 {
		return nil, fmt.Errorf("the CPU cannot compute in %v: use bf16 or fp32", precision)
	}
	set, err := pickKernels()
	if err != nil {
		return nil, err
	}
	return &processor{
		Set: set, precision: precision,
		team:    newTeam(runtime.GOMAXPROCS(0), set),
		regions: map[*region]bool{},
	}, nil
}

// pickKernels returns the fastest set that the processor runs and NDL_CPU allows.
func pickKernels() (*kernel.Set, error) {
	sets := kernel.Supported()
	best := len(sets) - 1
	if name := os.Getenv("NDL_CPU"); name != "" {
		limit := slices.Index(kernel.Names, strings.ToLower(name))
		if limit < 0 {
			return nil, fmt.Errorf("NDL_CPU=%q names no kernels: unset it, or use one of %s", name, strings.Join(kernel.Names, ", "))
		}
		best = min(best, limit)
	}
	return sets[best], nil
}

// Offer describes this machine's CPU. Its Memory is what is available now, within the
// limit of the process's control group, or 0 if the system does not say.
func Offer() device.Offer {
	info := device.Info{Backend: "cpu", Name: fmt.Sprintf("%d-core CPU", runtime.GOMAXPROCS(0))}
	if set, err := pickKernels(); err == nil { // Open reports a bad NDL_CPU
		info.Name += " (" + set.Name + ")"
	}
	if system, err := mem.VirtualMemory(); err == nil {
		info.Memory = int64(system.Available)
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		info.Memory = int64(min(uint64(info.Memory), limit))
	}
	return device.Offer{Info: info, Open: Open}
}

func (d *processor) Precision() device.Type { return d.precision }

func (d *processor) Sync() error { return d.err }

func (d *processor) Progress() uint64 { return d.team.progress.Load() }

func (d *processor) Close() error {
	d.team.stop()
	d.partials.release()
	for r := range d.regions {
		d.Free(r)
	}
	d.failf("the device is closed")
	return nil
}

// failf records the first failure.
func (d *processor) failf(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("cpu: "+format, args...)
	}
}

// each shares items 0 to n among the cores, unless the device has failed.
// cost is roughly how many elements an item touches.
func (d *processor) each(n, cost int, do func(w *worker, lo, hi int)) {
	if d.err == nil {
		d.team.run(n, ceilDiv(limits.leastWork, max(cost, 1)), do)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }
