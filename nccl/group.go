//go:build cuda

package nccl

// #include "binding.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/ndlora/ndl/device"
)

const (
	// watchEvery is how soon an error that NCCL finds by itself unblocks the device.
	watchEvery = 50 * time.Millisecond
	// A collective is queued within microseconds, far less than a sleep takes. Only making
	// connections takes longer, and is not worth a core.
	spinFor   = 2 * time.Millisecond
	pollEvery = 500 * time.Microsecond
)

var errClosed = errors.New("the group is closed")

// gpu is a device of package cuda.
type gpu interface {
	device.Device
	// Stream is the CUstream of the device's next operation. It returns once a launch there cannot block.
	Stream() uintptr
}

// Group is one rank of a communicator. It implements shard.Group.
type Group struct {
	gpu       gpu
	transfers []C.bindTransfer // one for each rank

	ctx     context.Context // its cause is the group's first failure
	fail    context.CancelCauseFunc
	aborted chan error

	inside sync.Mutex   // held by whoever is inside NCCL, which must be nobody during an abort
	comm   C.ncclComm_t // used only while ctx lasts
}

// Join waits until all size ranks have called it with the same id, or ctx has ended.
// It must run on the goroutine of d, which is a GPU.
func Join(ctx context.Context, d device.Device, id []byte, rank, size int) (*Group, error) {
	gpu, ok := d.(gpu)
	if !ok {
		return nil, fmt.Errorf("NCCL joins GPUs, not a %T", d)
	}
	if len(id) != C.sizeof_ncclUniqueId {
		return nil, fmt.Errorf("an NCCL id has %d bytes, not %d", C.sizeof_ncclUniqueId, len(id))
	}
	if _, err := load(); err != nil {
		return nil, err
	}
	var comm C.ncclComm_t
	err := check(C.bindCommInit(&comm, C.int(size), *(*C.ncclUniqueId)(unsafe.Pointer(&id[0])), C.int(rank)))
	if comm != nil {
		g := &Group{gpu: gpu, comm: comm, transfers: make([]C.bindTransfer, size), aborted: make(chan error, 1)}
		g.ctx, g.fail = context.WithCancelCause(ctx)
		go g.watch()
		if err == nil {
			err = g.settle()
		}
		if err == nil {
			return g, nil
		}
		err = errors.Join(err, g.Close())
	}
	if is(err, C.ncclInvalidUsage) {
		err = fmt.Errorf("%w; if two workers have the same GPU, give each its own with --gpus", err)
	}
	return nil, fmt.Errorf("joining as rank %d of %d: %w", rank, size, err)
}

// AllReduce replaces an F32 tensor by its sum over the group.
func (g *Group) AllReduce(t device.Tensor) error {
	if t.Type != device.F32 {
		panic(fmt.Sprintf("nccl: cannot sum %v", t))
	}
	if t.Len() == 0 {
		return context.Cause(g.ctx)
	}
	stream := C.uintptr_t(g.gpu.Stream())
	g.call(func() C.int { return C.bindAllReduce(address(t), C.size_t(t.Len()), g.comm, stream) })
	return g.settle()
}

// AllToAll delivers send[i] to rank i and fills receive[i] from it.
func (g *Group) AllToAll(receive, send []device.Tensor) error {
	for i := range g.transfers {
		g.transfers[i] = C.bindTransfer{
			send: address(send[i]), send_bytes: C.size_t(send[i].Bytes()),
			receive: address(receive[i]), receive_bytes: C.size_t(receive[i].Bytes()),
		}
	}
	stream := C.uintptr_t(g.gpu.Stream())
	g.call(func() C.int { return C.bindExchange(&g.transfers[0], C.int(len(g.transfers)), g.comm, stream) })
	return g.settle()
}

// Wait returns nil once every call so far has ended whole.
func (g *Group) Wait() error {
	// An aborted collective ends like a whole one, so the device's word is not enough.
	return errors.Join(g.gpu.Sync(), g.settle())
}

// Close aborts the communicator, which unlike destroying it waits for no peer.
func (g *Group) Close() error {
	g.fail(errClosed)
	return <-g.aborted
}

func address(t device.Tensor) C.uintptr_t {
	if !t.Contiguous() {
		panic(fmt.Sprintf("nccl: %v is not contiguous", t))
	}
	return C.uintptr_t(t.Addr())
}

// call enters NCCL, unless the group has failed, and reports whether the call is still in progress.
func (g *Group) call(enter func() C.int) (inProgress bool) {
	g.inside.Lock()
	defer g.inside.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	result := enter()
	if err := check(result); err != nil {
		g.fail(err)
	}
	return result == C.ncclInProgress
}

// poll asks how the communicator stands.
func (g *Group) poll() (inProgress bool) {
	return g.call(func() C.int {
		var state C.int
		if result := C.bindCommGetAsyncError(g.comm, &state); result != C.ncclSuccess {
			return result
		}
		return state
	})
}

// settle waits until the last call has taken its place on the stream.
func (g *Group) settle() error {
	for start := time.Now(); g.poll(); {
		if time.Since(start) > spinFor {
			time.Sleep(pollEvery)
		}
	}
	err := context.Cause(g.ctx)
	if is(err, C.ncclUnhandledCudaError) {
		// Only the device can say whether the error is one that outlasts the group.
		return errors.Join(err, g.gpu.Sync())
	}
	return err
}

// watch aborts the communicator at the first failure. The device's own goroutine cannot:
// it may be blocked in a launch or a Sync, behind the collective that is stuck.
func (g *Group) watch() {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for g.ctx.Err() == nil {
		select {
		case <-ticker.C:
			g.poll()
		case <-g.ctx.Done():
		}
	}
	// Once the last caller has left, nobody enters again. The abort may take long, and must
	// not keep others from learning of the failure, so it runs without the lock.
	g.inside.Lock()
	comm := g.comm
	g.comm = nil
	g.inside.Unlock()
	g.aborted <- check(C.bindCommAbort(comm))
	close(g.aborted)
}
