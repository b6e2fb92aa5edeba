//go:build cuda

package hardware

/*
#cgo LDFLAGS: -lcuda
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

// gorgonia.org/cu starts the driver in its init, and exits without a useful word if that fails.
// This runs before any Go does.
__attribute__((constructor)) static void startDriver(void) {
	const char *reason = "unknown error";
	CUresult result = cuInit(0);
	if (result == CUDA_SUCCESS) return;
	cuGetErrorString(result, &reason);
	fprintf(stderr, "NVIDIA's driver offers no GPU (%s): check nvidia-smi and CUDA_VISIBLE_DEVICES, "
		"or run the command without -cuda in its name and with --cpu\n", reason);
	exit(1);
}
*/
import "C"

import (
	"context"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cuda"
	"github.com/ndlora/ndl/nccl"
	"github.com/ndlora/ndl/shard"
)

// HasGPU reports whether this process may use an NVIDIA GPU. A twin does not start without one.
func HasGPU() bool { return true }

func gpus() ([]device.Offer, error) { return cuda.Discover() }

// NCCL loads the library that joins GPUs, and returns its release.
func NCCL() (string, error) { return nccl.Version() }

// NewID makes the identity of one group of GPUs, in the process of its rank 0.
func NewID() ([]byte, error) { return nccl.NewID() }

// Join makes a GPU one rank of the group with this identity, for as long as ctx lasts.
// All ranks call it together, each from its device's goroutine. A group of one needs no identity.
func Join(ctx context.Context, d device.Device, id []byte, rank, size int) (shard.Group, error) {
	if size == 1 {
		return shard.Alone(d), nil
	}
	group, err := nccl.Join(ctx, d, id, rank, size)
	if err != nil {
		return nil, err
	}
	return group, nil
}

// Read asks NVML about a GPU. Any goroutine may call it.
func Read(gpu device.Info) (Reading, error) {
	r, err := cuda.Read(gpu.Index)
	return Reading{
		MemoryUsed: r.MemoryUsed, MemoryTotal: r.MemoryTotal,
		Utilization: r.Utilization, Celsius: r.Celsius, Watts: r.Watts, Failure: r.Failing,
	}, err
}
