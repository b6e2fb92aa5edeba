package kernel

import (
	"unsafe"

	"github.com/ndlora/ndl/device"
)

// Set is the kernels of one instruction set.
type Set struct {
	Name    string
	Lanes   int  // float32 in a vector
	Panel   int  // columns in a panel: a multiple of Lanes
	Fetches int  // how often Multiply moves through Strip.Ahead in each step of each tile
	Pairs   bool // Multiply takes a BF16 left operand with a BF16 right one; otherwise the left is F32

	// Multiply computes a Strip whose Cols are a multiple of Lanes.
	Multiply func(s *Strip)
	// Interleave makes a row of words from each two BF16 rows of src. An odd last row pairs with zeros.
	Interleave func(dst, src View, rows, cols int)
	// Transpose turns rows × cols words into cols × rows.
	Transpose func(dst, src View, rows, cols int)
	// TransposePairs transposes a BF16 matrix that is interleaved, and stays so. It takes rows × cols
	// cells of two words, each 2 × 2 elements; both counts are multiples of half a Panel.
	TransposePairs func(dst, src View, rows, cols int)

	// Convert is dst = src, each F32 or BF16.
	Convert func(dst, src View, rows, cols int)
	// Drop copies a row with zeros where dropout strikes. Columns 2i and 2i+1 draw from the
	// hash of counter + i·HashStep. The types are the same, and the threshold is 1 to 65536.
	Drop func(dst, src View, cols int, counter, threshold uint32)
	// Gate is mid = silu(gate) ⊙ up, all of one type.
	Gate func(mid, gate, up View, rows, cols int)
	// GateBackward finds mid's gradient in dUp, and sets dGate and dUp, all of one type.
	GateBackward func(dGate, dUp, gate, up View, rows, cols int)
	// Rotate turns each pair (x, y), of one type, by sign times its column's angle.
	Rotate func(x, y, cos, sin View, rows, cols int, sign float32)

	// Exp sets a row p = exp(scale·x + shift) and returns its sum.
	Exp func(p View, x []float32, scale, shift float32) float32
	// Weigh sets each query's row of p to exp(scale·x − Base) as far as it Sees, then to zero up to
	// cols, and its Sum to the row's. x is F32.
	Weigh func(p, x View, queries []Query, cols int, scale float32)
	// WeighBackward sets p as Weigh does, and dx = p ⊙ (dp − Sum) likewise. x and dp are F32.
	WeighBackward func(p, dx, x, dp View, queries []Query, cols int, scale float32)

	// Max is the largest of x, or −∞ if there is none.
	Max func(x []float32) float32
	// Dot is Σ x ⊙ y.
	Dot func(x, y []float32) float32
	// Combine is dst = a·x + b·y.
	Combine func(dst, x, y []float32, a, b float32)
	// Mul is dst = a·x ⊙ y.
	Mul func(dst, x, y []float32, a float32)
	// MulAdd is dst += a·x ⊙ y.
	MulAdd func(dst, x, y []float32, a float32)
	// AdamW is one step of the optimizer.
	AdamW func(values, m, v, grad []float32, u device.Update)
}

// Query is a row of attention's scores.
type Query struct {
	Sees      int
	Base, Sum float32
}

// TileRows is how many rows keep their sums in registers. A Strip is fastest with a multiple of it.
const TileRows = 6

// Left is the left operand of a product. Its two strides let it be a transpose.
type Left struct {
	Data      unsafe.Pointer
	Row, Step int // bytes to the next row's word, and to the same row's next word
}

// From moves the corner by rows and by words.
func (l Left) From(row, word int) Left {
	l.Data = unsafe.Add(l.Data, row*l.Row+word*l.Step)
	return l
}

// Panels is the right operand of a product, cut into panels of Set.Panel columns.
// A panel is a run of steps, and a step holds one word for each column.
type Panels struct {
	Data unsafe.Pointer
	Next int // bytes from one panel to the next
	Type device.Type
}

// Strip is a few rows of a product: C = Scale · A B + the terms, in their order.
type Strip struct {
	A          Left
	B          Panels
	C          View
	Rows, Cols int
	Steps      int // of B; at least 1
	Scale      float32
	TermCount  int
	Terms      [4]View

	// While it computes, the kernel brings the runs of Ahead into the cache, moving Pace
	// bytes at each fetch, and spoils them. The last run must be Endless.
	Pace  int
	Ahead [MostRuns + 1]Run

	RowsDone, RowsLeft int // the kernel counts here, having no registers left
}

// MostRuns is the room in Strip.Ahead.
const MostRuns = 15

// Run is a range of addresses, repeated for one or more rows. The addresses need not be valid.
type Run struct {
	From, To     uintptr
	Rows, Stride int
}

// Endless is a run that the kernel never leaves. It begins at memory that is in the cache anyway.
func (s *Strip) Endless() Run { return Run{From: uintptr(s.B.Data), To: ^uintptr(0), Rows: 1} }

// Plus appends a term, which may be C itself.
func (s *Strip) Plus(term View) {
	s.Terms[s.TermCount] = term
	s.TermCount++
}

// Finish sets an element of C from its sum of products.
func (s *Strip) Finish(row, col int, sum float32) {
	sum *= s.Scale
	for _, term := range s.Terms[:s.TermCount] {
		sum += term.At(row, col)
	}
	s.C.Set(row, col, sum)
}

// Names are those of all the sets, from the slowest to the fastest.
var Names = []string{"portable", "avx2", "avx512", "avx512bf16"}

// Supported returns the sets that this processor runs: the first few of Names.
func Supported() []*Set { return append([]*Set{&portable}, vectorSets()...) }
