//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/dustin/go-humanize"
	"gorgonia.org/cu"

	"github.com/ndlora/ndl/device"
)

// address is a place in the GPU's memory.
type address uint64

func (a address) Addr() uintptr { return uintptr(a) }

func addressOf(t device.Tensor) address { return address(t.Addr()) }

// Alloc implements device.Host. Running out of memory leaves the device usable.
func (d *Device) Alloc(bytes int) (device.Memory, error) {
	if err := d.Sync(); err != nil {
		return nil, err
	}
	a, err := d.allocate(bytes)
	if err != nil {
		return nil, fmt.Errorf("GPU %d: %w", d.info.Index, err)
	}
	return a, nil
}

func (d *Device) allocate(bytes int) (address, error) {
	pointer, err := cu.MemAlloc(int64(max(bytes, 1)))
	if err = explain(err); errors.Is(err, errOutOfMemory) {
		free, total, _ := cu.MemInfo()
		return 0, fmt.Errorf("%w: %s more are needed, and %s of %s are free: stop other programs on it, "+
			"use more GPUs, or lower micro_batch or seq_len", err,
			humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(free)), humanize.IBytes(uint64(total)))
	}
	if err != nil {
		return 0, fmt.Errorf("allocating %d bytes: %w", bytes, err)
	}
	d.allocations[address(pointer)] = true
	return address(pointer), nil
}

// Free implements device.Host.
func (d *Device) Free(m device.Memory) {
	a, _ := m.(address)
	if !d.allocations[a] {
		return
	}
	delete(d.allocations, a)
	d.forgetGraphs()
	d.fail("waiting for its work", d.wait())
	d.fail("freeing memory", cu.MemFree(cu.DevicePtr(a)))
}

// Freeze implements device.Host. Weights stay row-major, which cuBLASLt reads both ways at full speed.
func (d *Device) Freeze(w []byte, out, in int, gated bool) (device.Weight, error) {
	memory, err := d.Alloc(len(w))
	if err != nil {
		return device.Weight{}, err
	}
	weight := device.Weight{Mem: memory, Out: out, In: in, Gated: gated}
	d.Write(rowsOf(weight), w)
	return weight, d.err
}

func rowsOf(w device.Weight) device.Tensor {
	return device.Tensor{Mem: w.Mem, Type: device.BF16, Rows: w.Out, Cols: w.In, Stride: w.In}
}

// Zero implements device.Layers.
func (d *Device) Zero(t device.Tensor) {
	if t.Len() == 0 {
		return
	}
	d.queue("zero", func() error {
		at, size := cu.DevicePtr(t.Addr()), int64(t.Type.Size())
		if t.Contiguous() {
			return cu.MemsetD8Async(at, 0, int64(t.Bytes()), d.stream)
		}
		return cu.MemsetD2D8Async(at, int64(t.Stride)*size, 0, int64(t.Cols)*size, int64(t.Rows), d.stream)
	})
}

const (
	ringParts = 4
	partBytes = 4 << 20
)

// ring is pinned memory that copies pass through. The host fills one part after another, and
// waits only when it comes round to a part that the GPU has yet to read.
type ring struct {
	pinned
	sent       [ringParts]cu.Event
	part, used int
}

// take returns room for up to so many bytes, to be used by the next copy on the stream.
func (r *ring) take(bytes int, stream cu.Stream) ([]byte, error) {
	bytes = min(bytes, partBytes)
	if r.used+bytes > partBytes {
		if err := r.sent[r.part].Record(stream); err != nil {
			return nil, err
		}
		r.part, r.used = (r.part+1)%ringParts, 0
		if err := r.sent[r.part].Synchronize(); err != nil {
			return nil, err
		}
	}
	room := unsafe.Slice((*byte)(unsafe.Add(r.host, r.part*partBytes+r.used)), bytes)
	r.used += roundUp(bytes, 256)
	return room, nil
}

// transfer calls move with each stretch of a tensor and room for it in the ring.
func (d *Device) transfer(name string, t device.Tensor, host []byte, move func(at cu.DevicePtr, room, host []byte) error) {
	if !t.Contiguous() || t.Bytes() != len(host) {
		panic(fmt.Sprintf("cuda: cannot %s %d bytes as %v", name, len(host), t))
	}
	if d.capturing || d.lane != &d.main {
		panic(fmt.Sprintf("cuda: cannot %s within Repeat or Aside", name))
	}
	for done := 0; done < len(host); done += partBytes {
		d.queue(name, func() error {
			room, err := d.ring.take(len(host)-done, d.stream)
			if err != nil {
				return err
			}
			return move(cu.DevicePtr(t.Addr()+uintptr(done)), room, host[done:])
		})
	}
}

// Write implements device.Host.
func (d *Device) Write(dst device.Tensor, src []byte) {
	d.transfer("write", dst, src, func(at cu.DevicePtr, room, host []byte) error {
		copy(room, host)
		return cu.MemcpyHtoDAsync(at, unsafe.Pointer(&room[0]), int64(len(room)), d.stream)
	})
}

// Read implements device.Host.
func (d *Device) Read(dst []byte, src device.Tensor) error {
	d.transfer("read", src, dst, func(at cu.DevicePtr, room, host []byte) error {
		if err := cu.MemcpyDtoHAsync(unsafe.Pointer(&room[0]), at, int64(len(room)), d.stream); err != nil {
			return err
		}
		err := d.stream.Synchronize()
		copy(host, room)
		return err
	})
	return d.Sync()
}

// lists hold the last arrangement, always at the same addresses, where graphs find it.
type lists struct{ tokens, past, queryTasks, keyTasks buffer }

// buffer is scratch memory. It only ever grows, so steps after the first allocate nothing.
type buffer struct {
	memory device.Memory
	bytes  int
}

// fit returns a contiguous tensor at the start of b. Its values are undefined, and it is absent
// if the device has failed.
func (d *Device) fit(b *buffer, element device.Type, rows, cols int) device.Tensor {
	t := device.Tensor{Type: element, Rows: rows, Cols: cols, Stride: cols}
	if t.Bytes() > b.bytes && d.Sync() == nil {
		d.forgetGraphs() // even if b was empty: they hold its lack of an address
		d.Free(b.memory)
		// The margin covers lists whose length follows the documents in a batch.
		bytes := t.Bytes() + t.Bytes()/8 + 256<<10
		memory, err := d.allocate(bytes)
		d.fail("growing its scratch memory", err)
		*b = buffer{memory, bytes}
	}
	if d.err == nil {
		t.Mem = b.memory
	}
	return t
}

// upload copies a list, whose items are made of int32s, into b as one row each.
func upload[T any](d *Device, b *buffer, list []T) device.Tensor {
	t := d.fit(b, device.I32, len(list), int(unsafe.Sizeof(list[0]))/4)
	d.Write(t, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), t.Bytes()))
	return t
}
