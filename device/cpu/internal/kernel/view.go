package kernel

import (
	"unsafe"

	"github.com/ndlora/ndl/device"
)

// Word is the size of a word in bytes.
const Word = 4

// View is the corner of a row-major matrix. Whoever uses it knows its extent.
type View struct {
	Data   unsafe.Pointer
	Stride int // in bytes
	Type   device.Type
}

// Row views values as a matrix whose rows are all that one.
func Row(values []float32) View {
	return View{Data: unsafe.Pointer(unsafe.SliceData(values)), Type: device.F32}
}

// From moves the corner to an element.
func (v View) From(row, col int) View {
	v.Data = unsafe.Add(v.Data, row*v.Stride+col*v.Type.Size())
	return v
}

// Words views the same memory with one column for each word.
func (v View) Words() View {
	v.Type = device.F32
	return v
}

// Floats is the first n elements of an F32 view's first row.
func (v View) Floats(n int) []float32 { return unsafe.Slice((*float32)(v.Data), n) }

// Bytes is the first n elements of the first row.
func (v View) Bytes(n int) []byte { return unsafe.Slice((*byte)(v.Data), n*v.Type.Size()) }

// Int reads the first column of an I32 view.
func (v View) Int(row int) int { return int(*(*int32)(v.From(row, 0).Data)) }

// At reads an element.
func (v View) At(row, col int) float32 {
	p := v.From(row, col).Data
	if v.Type == device.BF16 {
		return device.FromBF16(*(*uint16)(p))
	}
	return *(*float32)(p)
}

// Set writes an element.
func (v View) Set(row, col int, x float32) {
	p := v.From(row, col).Data
	if v.Type == device.BF16 {
		*(*uint16)(p) = device.ToBF16(x)
		return
	}
	*(*float32)(p) = x
}
