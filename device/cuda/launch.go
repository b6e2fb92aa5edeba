//go:build cuda

package cuda

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/ndlora/ndl/device"
)

const (
	warpThreads  = 32
	blockThreads = 256 // BLOCK in matrix.cuh
	tileThreads  = 128 // THREADS in tile.cuh
	vector       = 8   // the elements in 16 bytes of bf16
)

// grid is the blocks of a launch, with the threads and dynamic shared bytes of each.
type grid struct{ x, y, z, threads, shared int }

func blocks(count, threads int) grid { return grid{count, 1, 1, threads, 0} }

// covering is enough blocks to hold so many threads.
func covering(threads int) grid { return blocks(ceilDiv(threads, blockThreads), blockThreads) }

// launch queues a kernel, unless its grid is empty. An argument is an int, a tensor, or a value
// of fixed size laid out as the kernel expects. A plain device.Tensor arrives as an Either.
func (d *Device) launch(k kernel, g grid, args ...any) {
	if d.err != nil || g.x*g.y*g.z == 0 {
		return
	}
	f, err := d.function(k, g.shared)
	d.fail(k.name, err)
	d.queue(k.name, func() error {
		if g.x*g.threads > math.MaxUint32 {
			return fmt.Errorf("%d blocks are too many for one operation: lower micro_batch or seq_len", g.x)
		}
		d.arguments.set(args)
		return f.launch(g, d.stream, &d.arguments)
	})
}

// byElement runs a kernel whose arguments start with rows and cols, with a thread for each vector.
func (d *Device) byElement(file, name string, rows, cols int, args ...any) {
	width := widest(cols, args...)
	d.launch(kernel{vectorized(file, width), name}, covering(rows*cols/width), append([]any{rows, cols}, args...)...)
}

// byRow is like byElement, with a warp for each row.
func (d *Device) byRow(file, name string, rows, cols int, args ...any) {
	d.launch(kernel{vectorized(file, widest(cols, args...)), name}, covering(rows*warpThreads), append([]any{rows, cols}, args...)...)
}

// matrix mirrors Matrix and Either in matrix.cuh.
type matrix struct {
	Data           address
	Stride, IsWide int32
}

func matrixOf(t device.Tensor) matrix {
	m := matrix{Data: addressOf(t), Stride: int32(t.Stride)}
	if t.Type == device.F32 {
		m.IsWide = 1
	}
	return m
}

// narrow, wide and whole pass a tensor to a kernel that takes one type of element.
func narrow(t device.Tensor) device.Tensor { return holding(device.BF16, t) }
func wide(t device.Tensor) device.Tensor   { return holding(device.F32, t) }
func whole(t device.Tensor) matrix         { return singly(holding(device.I32, t)) }

// singly passes a tensor that the kernel reads or writes one element at a time, whatever its WIDTH.
func singly(t device.Tensor) matrix { return matrixOf(t) }

func holding(element device.Type, t device.Tensor) device.Tensor {
	if !t.Absent() && t.Type != element {
		panic(fmt.Sprintf("cuda: %v is not %v", t, element))
	}
	return t
}

// aligned reports whether every row of t starts on a 16-byte border.
func aligned(t device.Tensor) bool {
	return t.Addr()%16 == 0 && (t.Rows <= 1 || t.Stride*t.Type.Size()%16 == 0)
}

// widest is the WIDTH that suits runs of cols elements in the tensors among args.
func widest(cols int, args ...any) int {
	for _, arg := range args {
		if t, ok := arg.(device.Tensor); ok && !aligned(t) {
			return 1
		}
	}
	if cols%vector != 0 {
		return 1
	}
	return vector
}

// requireVectors fails the device unless the tensor cores' kernels can read every tensor.
func (d *Device) requireVectors(operation string, tensors ...device.Tensor) {
	for _, t := range tensors {
		if t.Cols%vector != 0 || !aligned(t) {
			d.fail(operation, fmt.Errorf("widths must be multiples of %d, and here is %v at byte %d: pass --cpu for this model", vector, t, t.Offset))
		}
	}
}

// lanesFor is the least power of two, up to limit, that gives a lane to each of so many items.
func lanesFor(items, limit int) int { return min(1<<bits.Len(uint(max(items, 1)-1)), limit) }

func ceilDiv(n, size int) int { return (n + size - 1) / size }

func roundUp(n, size int) int { return ceilDiv(n, size) * size }

// arguments are those of one launch, each at an offset that suits any type.
type arguments struct {
	values  []byte
	offsets []int32
}

func (a *arguments) set(args []any) {
	a.values, a.offsets = a.values[:0], a.offsets[:0]
	for _, arg := range args {
		switch v := arg.(type) {
		case int:
			arg = int32(v)
		case device.Tensor:
			arg = matrixOf(v)
		}
		a.offsets = append(a.offsets, int32(len(a.values)))
		values, err := binary.Append(a.values, binary.LittleEndian, arg)
		if err != nil {
			panic(fmt.Sprintf("cuda: a kernel cannot take a %T", arg))
		}
		a.values = append(values, make([]byte, -len(values)&15)...)
	}
}
