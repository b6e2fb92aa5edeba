//go:build !cuda

package hardware

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

var errPlain = errors.New("this program was built without the cuda tag")

// gpus hands the process over to the twin, and returns only if it cannot.
func gpus() ([]device.Offer, error) {
	twin, err := Twin()
	if err != nil {
		return nil, err
	}
	if self, _ := os.Executable(); strings.HasSuffix(self, twinSuffix) {
		return nil, fmt.Errorf("%s: %w: build it with make", twin, errPlain)
	}
	return nil, fmt.Errorf("starting %s: %w", twin, syscall.Exec(twin, os.Args, os.Environ()))
}

// NewID makes the identity of one group of GPUs, on the machine of its rank 0.
func NewID() ([]byte, error) { return nil, errPlain }

// Join makes a GPU one rank of the group with this identity, for as long as ctx lasts.
// All ranks call it together, each from its device's goroutine.
func Join(ctx context.Context, d device.Device, id []byte, rank, size int) (shard.Group, error) {
	return nil, errPlain
}

// Sticky reports whether err has spoilt the GPU for this process, which must then exit.
func Sticky(err error) bool { return false }

// Read asks NVML about a GPU. Any goroutine may call it.
func Read(gpu device.Info) (Reading, error) { return Reading{}, errPlain }
