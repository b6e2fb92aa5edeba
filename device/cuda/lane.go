//go:build cuda

package cuda

import (
	"cmp"

	"gorgonia.org/cu"
)

// lane is a stream with the memory that its operations use among themselves. The stream's
// order lets each overwrite what the one before left.
type lane struct {
	stream       cu.Stream
	workspace    address // cuBLASLt's
	parts, spare buffer
	reached      cu.Event // for the other lane to wait on
}

func (d *Device) openLane(l *lane, priority int) (err error) {
	if l.stream, err = cu.MakeStreamWithPriority(priority, cu.NonBlocking); err != nil {
		return err
	}
	d.undo = append(d.undo, l.stream.Destroy)
	if l.reached, err = d.event(cu.DisableTiming); err != nil {
		return err
	}
	l.workspace, err = d.allocate(workspaceBytes)
	return err
}

// follow holds back the lane's later operations until the other's earlier ones are done.
func (l *lane) follow(other *lane) error {
	return cmp.Or(other.reached.Record(other.stream), l.stream.Wait(other.reached, 0))
}

// Aside implements device.Queue. Its lane comes first for free processors: the operations there
// are small, and other GPUs wait for them.
func (d *Device) Aside(work func()) {
	if d.side.stream == cu.NoStream && d.profile == nil && d.Sync() == nil {
		const highest = -100 // the driver clamps it
		d.fail("opening a second stream", d.openLane(&d.side, highest))
	}
	if d.profile != nil || d.err != nil { // operations that share the GPU cannot be timed
		d.Rejoin() // collectives go on after a failure, and must keep their order
		work()
		return
	}
	d.fail("setting work aside", d.side.follow(&d.main))
	d.lane = &d.side
	work()
	d.lane = &d.main
}

// Rejoin implements device.Queue.
func (d *Device) Rejoin() {
	if d.side.stream != cu.NoStream {
		d.fail("rejoining work", d.main.follow(&d.side))
	}
}

// Stream is the CUstream of the next operation. Work that others queue on it takes its place among them.
//
// It first waits until the driver's queue has room. Older NCCLs launch from the caller's thread, and
// one that blocked there, behind a stuck collective, could never be aborted.
func (d *Device) Stream() uintptr {
	if d.err == nil {
		d.fail("waiting for its work", d.ticked[(d.ticks+1)%len(d.ticked)].Synchronize())
	}
	return uintptr(handleOf(d.stream))
}
