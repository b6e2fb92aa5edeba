//go:build cuda

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"gorgonia.org/cu"

	"github.com/ndlora/ndl/device"
)

// reserve is kept out of the memory on offer, for what no plan sees: the context, the libraries'
// code and workspace, NCCL's buffers and this package's scratch.
const reserve = 1 << 30

// Discover offers every GPU that CUDA shows, by its index there, without opening any.
func Discover() ([]device.Offer, error) {
	count, err := cu.NumDevices()
	if err != nil {
		return nil, fmt.Errorf("counting GPUs: %w", explain(err))
	}
	if count == 0 {
		return nil, errors.New("no NVIDIA GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES, or pass --cpu")
	}
	offers := make([]device.Offer, count)
	for index := range offers {
		info, err := describe(index)
		if err != nil {
			return nil, fmt.Errorf("GPU %d: %w", index, err)
		}
		offers[index] = device.Offer{Info: info, Open: func(precision device.Type) (device.Device, error) {
			d, err := open(info, precision)
			if err != nil {
				return nil, fmt.Errorf("GPU %d (%s): %w", index, info.Name, err)
			}
			return d, nil
		}}
	}
	return offers, nil
}

func describe(index int) (device.Info, error) {
	gpu, err := cu.GetDevice(index)
	if err != nil {
		return device.Info{}, explain(err)
	}
	name, nameErr := gpu.Name()
	free, freeErr := freeMemory(gpu)
	return device.Info{Backend: "cuda", Index: index, Name: name, Memory: max(free-reserve, 0)}, explain(cmp.Or(nameErr, freeErr))
}

func freeMemory(gpu cu.Device) (int64, error) {
	handle, err := monitor(gpu)
	if err != nil {
		return 0, err
	}
	switch memory, result := handle.GetMemoryInfo(); result {
	case nvml.SUCCESS:
		return int64(memory.Free), nil
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_NO_PERMISSION: // memory shared with the host, or a MIG instance's parent
		return gpu.TotalMem()
	default:
		return 0, fmt.Errorf("NVML: %w", result)
	}
}

// startNVML must succeed before any other call, which would otherwise kill the process.
var startNVML = sync.OnceValue(func() error {
	if result := nvml.Init(); result != nvml.SUCCESS {
		return fmt.Errorf("NVML does not start (%w): check that nvidia-smi works and, in a container, "+
			"that NVIDIA_DRIVER_CAPABILITIES has compute and utility", result)
	}
	return nil
})

// monitor finds NVML's handle by UUID, since NVML and CUDA number GPUs differently.
func monitor(gpu cu.Device) (nvml.Device, error) {
	if err := startNVML(); err != nil {
		return nil, err
	}
	id, err := gpu.UUID()
	if err != nil {
		return nil, explain(err)
	}
	handle, result := nvml.DeviceGetHandleByUUID("GPU-" + id.String())
	if result == nvml.ERROR_NOT_FOUND {
		handle, result = nvml.DeviceGetHandleByUUID("MIG-" + id.String())
	}
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("NVML cannot find %v: %w", id, result)
	}
	return handle, nil
}

// Reading is what NVML says of a GPU at one moment. What a GPU does not report is 0.
type Reading struct {
	MemoryUsed, MemoryTotal int64 // bytes
	Utilization             int   // percent
	Celsius                 int
	Watts                   float64
	Failing                 string // why the GPU should be given no more work, or empty
}

const lost = "it no longer answers its driver: reset it or restart the machine"

// Read asks NVML about the GPU with this index. Any goroutine may call it.
func Read(index int) (Reading, error) {
	gpu, err := cu.GetDevice(index)
	if err != nil {
		return Reading{}, fmt.Errorf("GPU %d: %w", index, explain(err))
	}
	handle, err := monitor(gpu)
	if errors.Is(err, nvml.ERROR_GPU_IS_LOST) {
		return Reading{Failing: lost}, nil
	}
	if err != nil {
		return Reading{}, fmt.Errorf("GPU %d: %w", index, err)
	}
	return read(handle), nil
}

func read(handle nvml.Device) Reading {
	memory, memoryResult := handle.GetMemoryInfo()
	use, useResult := handle.GetUtilizationRates()
	celsius, celsiusResult := handle.GetTemperature(nvml.TEMPERATURE_GPU)
	milliwatts, powerResult := handle.GetPowerUsage()
	damaged, eccResult := handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	_, _, _, outOfSpares, remapResult := handle.GetRemappedRows()
	results := []nvml.Return{memoryResult, useResult, celsiusResult, powerResult, eccResult, remapResult}

	r := Reading{
		MemoryUsed: int64(memory.Used), MemoryTotal: int64(memory.Total),
		Utilization: int(use.Gpu), Celsius: int(celsius), Watts: float64(milliwatts) / 1000,
	}
	switch {
	case slices.Contains(results, nvml.ERROR_GPU_IS_LOST), slices.Contains(results, nvml.ERROR_RESET_REQUIRED):
		r.Failing = lost
	case remapResult == nvml.SUCCESS && outOfSpares:
		r.Failing = "it failed to remap a damaged row of its memory: replace it"
	case eccResult == nvml.SUCCESS && damaged > 0:
		r.Failing = fmt.Sprintf("its memory has had %d uncorrected ECC errors: reset it", damaged)
	}
	return r
}
