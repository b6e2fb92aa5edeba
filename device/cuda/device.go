//go:build cuda

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/ndlora/ndl/device"
)

// Device is one open GPU.
type Device struct {
	info       device.Info
	arch       int // 90 for sm_90
	processors int
	err        error
	undo       []func() error // what Close runs, last first

	*lane      // the one that operations go to
	main, side lane

	allocations map[address]bool
	ring        ring
	lists       lists
	outline     outline // of the last arrangement

	modules   map[program]module
	functions map[kernel]function
	arguments arguments
	blas      blas
	products  map[problem]product
	fusions   map[any]int // the way that won, for each shape
	loaded    map[routine]bool

	useGraphs  bool
	recordings map[any]*recording
	rehearsal  *recording // during its first run
	capturing  bool

	queued   int // operations on the main lane since the last tick
	ticks    int
	ticked   [8]cu.Event // the latest ticks, by their number
	progress progress
	profile  *profile // nil unless asked for
}

func open(info device.Info, precision device.Type) (*Device, error) {
	if precision != device.BF16 {
		return nil, fmt.Errorf("GPUs compute in bf16, not %v: pass --precision bf16, or --cpu", precision)
	}
	gpu, err := cu.GetDevice(info.Index)
	if err != nil {
		return nil, explain(err)
	}
	facts, err := gpu.Attributes(cu.ComputeCapabilityMajor, cu.ComputeCapabilityMinor, cu.MultiprocessorCount)
	if err != nil {
		return nil, explain(err)
	}
	d := &Device{
		info: info, arch: 10*facts[0] + facts[1], processors: facts[2],
		allocations: map[address]bool{}, modules: map[program]module{},
		functions: map[kernel]function{}, products: map[problem]product{}, fusions: map[any]int{},
		loaded: map[routine]bool{}, recordings: map[any]*recording{},
	}
	d.lane = &d.main
	toolkit, _ := nvrtcVersion()
	if err := supported(d.arch, cu.Version()/1000, toolkit); err != nil {
		return nil, err
	}
	if err := d.acquire(gpu); err != nil {
		return nil, errors.Join(explain(err), d.Close())
	}
	return d, nil
}

// supported takes the major versions of CUDA that the driver and the toolkit stand for.
func supported(arch, driver, toolkit int) error {
	if arch < 80 {
		return fmt.Errorf("it is sm_%d, and bf16 needs sm_80 (Ampere) or later: pick another with --gpus, or pass --cpu", arch)
	}
	if driver < toolkit {
		return fmt.Errorf("its driver serves CUDA %d, and this program was built with CUDA %d: "+
			"update the driver, or build with a CUDA %[1]d toolkit", driver, toolkit)
	}
	return nil
}

// acquire takes all that lives as long as the device, and notes how to give each thing back.
func (d *Device) acquire(gpu cu.Device) error {
	// NCCL and cuBLASLt use the primary context too.
	context, err := gpu.RetainPrimaryCtx()
	if err != nil {
		return err
	}
	d.undo = append(d.undo, gpu.ReleasePrimaryCtx)
	if err := cu.SetCurrentContext(context); err != nil {
		return err
	}
	if err := d.openLane(&d.main, 0); err != nil {
		return err
	}
	if d.ring.pinned, err = d.pin(ringParts * partBytes); err != nil {
		return err
	}
	for i := range d.ring.sent {
		if d.ring.sent[i], err = d.event(cu.DisableTiming); err != nil {
			return err
		}
	}
	for i := range d.ticked {
		if d.ticked[i], err = d.event(cu.DisableTiming); err != nil {
			return err
		}
	}
	shared, err := d.pin(int(unsafe.Sizeof(signals{})))
	if err != nil {
		return err
	}
	d.progress.attach(shared)
	d.undo = append(d.undo, d.progress.detach)
	if err := d.blas.open(); err != nil {
		return err
	}
	d.undo = append(d.undo, d.blas.close)
	if os.Getenv("NDL_CUDA_PROFILE") != "" {
		d.profile = &profile{totals: map[string]timing{}}
	}
	d.useGraphs = d.profile == nil && os.Getenv("NDL_CUDA_GRAPHS") != "0"
	return nil
}

// pin allocates host memory that lives until Close.
func (d *Device) pin(bytes int) (pinned, error) {
	p, err := allocatePinned(bytes)
	if p.host != nil {
		d.undo = append(d.undo, func() error { return cu.MemFreeHost(p.host) })
	}
	return p, err
}

// event makes an event that lives until Close.
func (d *Device) event(flags cu.EventFlags) (cu.Event, error) {
	e, err := cu.MakeEvent(flags)
	if err == nil {
		d.undo = append(d.undo, func() error { return cu.DestroyEvent(&e) })
	}
	return e, err
}

// Close implements device.Host. It reports its own failures, not the one that Sync holds.
func (d *Device) Close() error {
	var err error
	if d.stream != cu.NoStream {
		err = d.wait()
	}
	if d.profile != nil {
		d.profile.print(os.Stderr, d.info)
	}
	d.forgetProducts()
	for a := range d.allocations {
		err = cmp.Or(err, cu.MemFree(cu.DevicePtr(a)))
	}
	for i := len(d.undo) - 1; i >= 0; i-- {
		err = cmp.Or(err, d.undo[i]())
	}
	d.undo, d.allocations, d.profile = nil, nil, nil
	d.fail("an operation", errors.New("the device is closed"))
	if err != nil {
		return fmt.Errorf("closing GPU %d: %w", d.info.Index, explain(err))
	}
	return nil
}

// Precision implements device.Host.
func (d *Device) Precision() device.Type { return device.BF16 }

// Sync implements device.Host.
func (d *Device) Sync() error {
	if d.stream == cu.NoStream {
		return d.err
	}
	d.fail("waiting for its work", d.wait())
	if atomic.LoadUint32(&d.progress.signals.badToken) != 0 {
		d.fail("reading tokens", errors.New("an id lies outside the vocabulary: use the tokenizer of this model"))
	}
	return d.err
}

// wait returns once both lanes are idle. It also comes before each driver call that waits for the
// whole GPU, as loading and freeing do: those may hold locks that another GPU's thread needs in
// order to launch its half of a collective which this stream is waiting in.
func (d *Device) wait() error {
	for _, stream := range [...]cu.Stream{d.main.stream, d.side.stream} {
		if stream == cu.NoStream {
			continue
		}
		if err := stream.Synchronize(); err != nil {
			return explain(err)
		}
	}
	d.progress.waits.Add(1)
	return d.profile.collect()
}

// fail holds the first failure, and a sticky one even if it comes later, since that decides
// what the process must do.
func (d *Device) fail(doing string, err error) {
	if err == nil {
		return
	}
	err = fmt.Errorf("GPU %d: %s: %w", d.info.Index, doing, explain(err))
	if d.err == nil || errors.Is(err, ErrSticky) && !errors.Is(d.err, ErrSticky) {
		d.err = errors.Join(d.err, err)
	}
}

// tickEvery is how many operations pass between ticks: some milliseconds of work, to which a
// tick adds microseconds.
const tickEvery = 32

// queue puts one operation on the stream, unless the device has failed.
func (d *Device) queue(name string, operation func() error) {
	if d.err != nil {
		return
	}
	if d.profile != nil {
		operation = d.timed(name, operation)
	}
	d.fail(name, operation())
	if d.capturing || d.lane != &d.main {
		return
	}
	if d.queued++; d.queued >= tickEvery {
		d.queued, d.ticks = 0, d.ticks+1
		d.launch(kernel{vectorized("pointwise.cu", vector), "tick"}, blocks(1, 1), d.progress.address, d.ticks)
		d.fail("tick", d.ticked[d.ticks%len(d.ticked)].Record(d.stream))
	}
}

// signals is pinned memory that kernels write; it mirrors Signals in matrix.cuh.
type signals struct{ ticks, badToken uint32 }

// progress counts only what the GPU has finished, so work that is merely queued does not move it.
type progress struct {
	waits   atomic.Uint64
	address address
	mutex   sync.Mutex // keeps Progress off memory that Close has freed
	signals *signals
}

func (p *progress) attach(memory pinned) {
	p.signals, p.address = (*signals)(memory.host), memory.device
	*p.signals = signals{}
}

func (p *progress) detach() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.signals = &signals{ticks: p.signals.ticks}
	return nil
}

// Progress implements device.Host. It makes no driver call, so it answers while the GPU hangs.
func (d *Device) Progress() uint64 {
	d.progress.mutex.Lock()
	defer d.progress.mutex.Unlock()
	return d.progress.waits.Load() + uint64(atomic.LoadUint32(&d.progress.signals.ticks))
}
