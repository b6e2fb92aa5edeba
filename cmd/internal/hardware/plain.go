//go:build !cuda

package hardware

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

var errPlain = errors.New("this program was built without the cuda tag")

// HasGPU reports whether this process may use an NVIDIA GPU, without loading the driver.
// It goes by device files, since in a container /proc lists the host's GPUs too.
func HasGPU() bool {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && (visible == "" || visible[0] == '-') {
		return false
	}
	native, _ := filepath.Glob("/dev/nvidia[0-9]*")
	underWindows, _ := filepath.Glob("/usr/lib/wsl/lib/libcuda.so.1")
	return len(native)+len(underWindows) > 0
}

// gpus hands the process over to the twin, and returns only if it cannot.
func gpus() ([]device.Offer, error) {
	twin, err := findTwin()
	if err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("starting %s: %w", twin, syscall.Exec(twin, os.Args, os.Environ()))
}

// NCCL loads the library that joins GPUs, and returns its release.
func NCCL() (string, error) { return "", errPlain }

// NewID makes the identity of one group of GPUs, in the process of its rank 0.
func NewID() ([]byte, error) { return nil, errPlain }

// Join makes a GPU one rank of the group with this identity, for as long as ctx lasts.
// All ranks call it together, each from its device's goroutine. A group of one needs no identity.
func Join(ctx context.Context, d device.Device, id []byte, rank, size int) (shard.Group, error) {
	return nil, errPlain
}

// Read asks NVML about a GPU. Any goroutine may call it.
func Read(gpu device.Info) (Reading, error) { return Reading{}, errPlain }
