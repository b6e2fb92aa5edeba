package device

import (
	"fmt"
	"math"
	"unsafe"
)

// Type is the type of a tensor's elements.
type Type uint8

// The element types.
const (
	F32 Type = iota
	BF16
	I32
)

// Size is the size of one element in bytes.
func (t Type) Size() int {
	if t == BF16 {
		return 2
	}
	return 4
}

func (t Type) String() string { return [...]string{"fp32", "bf16", "int32"}[t] }

// Memory is one allocation on a device.
type Memory interface {
	// Addr is the first byte's address, in the device's own address space.
	Addr() uintptr
}

// Tensor is a view of device memory as a row-major matrix.
type Tensor struct {
	Mem        Memory
	Offset     int // in bytes
	Type       Type
	Rows, Cols int
	Stride     int // elements from one row to the next
}

// Absent reports whether t is the zero Tensor, which stands for an argument left out.
func (t Tensor) Absent() bool { return t.Mem == nil }

// Len is the number of elements.
func (t Tensor) Len() int { return t.Rows * t.Cols }

// Bytes is the size of the elements, without the gaps between rows.
func (t Tensor) Bytes() int { return t.Len() * t.Type.Size() }

// Addr is the first element's address on the device, or 0 if t is absent.
func (t Tensor) Addr() uintptr {
	if t.Absent() {
		return 0
	}
	return t.Mem.Addr() + uintptr(t.Offset)
}

// Contiguous reports whether the rows follow each other without gaps.
func (t Tensor) Contiguous() bool { return t.Stride == t.Cols || t.Rows <= 1 }

// Slice is the view of n rows from row first. A slice of an absent tensor is absent.
func (t Tensor) Slice(first, n int) Tensor { return t.view(first, n, 0, t.Cols) }

// Columns is the view of n columns from column first.
func (t Tensor) Columns(first, n int) Tensor { return t.view(0, t.Rows, first, n) }

// Part is the i-th of n equal blocks of rows.
func (t Tensor) Part(i, n int) Tensor { return t.Slice(i*(t.Rows/n), t.Rows/n) }

func (t Tensor) view(row, rows, col, cols int) Tensor {
	if t.Absent() {
		return t
	}
	if min(row, rows, col, cols) < 0 || row+rows > t.Rows || col+cols > t.Cols {
		panic(fmt.Sprintf("device: no [%d, %d] view at (%d, %d) of %v", rows, cols, row, col, t))
	}
	t.Offset += (row*t.Stride + col) * t.Type.Size()
	t.Rows, t.Cols = rows, cols
	return t
}

// Reshape views the first rows·cols elements of a contiguous tensor as another matrix.
func (t Tensor) Reshape(rows, cols int) Tensor {
	if !t.Contiguous() || rows*cols > t.Len() {
		panic(fmt.Sprintf("device: cannot reshape %v to [%d, %d]", t, rows, cols))
	}
	t.Rows, t.Cols, t.Stride = rows, cols, cols
	return t
}

func (t Tensor) String() string {
	return fmt.Sprintf("%v[%d, %d] with stride %d", t.Type, t.Rows, t.Cols, t.Stride)
}

// Element is a Go type that can lie in a tensor; uint16 holds the bits of a BF16.
type Element interface {
	float32 | uint16 | int32 | uint32
}

// Raw views values as the bytes that Write and Read move.
func Raw[E Element](values []E) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(E(0))))
}

// Values is the inverse of Raw.
func Values[E Element](raw []byte) []E {
	return unsafe.Slice((*E)(unsafe.Pointer(unsafe.SliceData(raw))), len(raw)/int(unsafe.Sizeof(E(0))))
}

// ToBF16 rounds to the nearest bfloat16, ties to even.
func ToBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if x != x {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromBF16 widens a bfloat16.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// Encode gives the bytes of values as elements of type F32 or BF16. For F32 they share memory.
func Encode(t Type, values []float32) []byte {
	if t == F32 {
		return Raw(values)
	}
	narrow := make([]uint16, len(values))
	for i, v := range values {
		narrow[i] = ToBF16(v)
	}
	return Raw(narrow)
}

// Decode is the inverse of Encode.
func Decode(t Type, raw []byte) []float32 {
	if t == F32 {
		return Values[float32](raw)
	}
	values := make([]float32, len(raw)/2)
	for i, bits := range Values[uint16](raw) {
		values[i] = FromBF16(bits)
	}
	return values
}

// Floats waits for the device and returns the elements of a contiguous F32 or BF16 tensor.
func Floats(d Device, t Tensor) ([]float32, error) {
	raw := make([]byte, t.Bytes())
	if err := d.Read(raw, t); err != nil {
		return nil, err
	}
	return Decode(t.Type, raw), nil
}
