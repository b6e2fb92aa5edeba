package device

// Weight is a frozen matrix W [Out, In], laid out as suits the device that made it.
type Weight struct {
	Mem     Memory
	Out, In int
	Gated   bool
}

// Terms are what a projection adds to its product.
type Terms struct {
	Bias     Tensor // [1, out], or absent
	Residual Tensor // [n, out], or absent; it does not overlap the output
	Add      bool   // what the output held before; it is small, so it must join the product before the Residual does
}

// Product modifies MatMul.
type Product struct {
	Scale          float32
	TransA, TransB bool // the tensor holds the transpose of the operand
	Add            bool // c += instead of c =
	Batch          int  // above 1, each tensor's rows are that many equal blocks, multiplied one by one
}

// LoRA is the A side of the adapters that read one input.
type LoRA struct {
	A       Tensor // [Copies·R, in], contiguous
	Copies  int    // the i-th block of A serves the i-th equal block of the input's rows
	Scale   float32
	Dropout Dropout
}

// Dropout zeroes elements by a hash of where they are, and divides the rest by 1 − Rate.
type Dropout struct {
	Rate float32
	Keys Tensor // I32 [n, 1], a random word for each row; not read if Rate is 0
	Site uint32 // tells apart the inputs that share Keys
}

// Keeps reports whether column col of the row with this key survives. It defines the
// mask for all devices: one hash gives 16 bits to each of two neighbouring columns.
func (d Dropout) Keeps(key uint32, col int) bool {
	row := Hash(key + d.Site*HashStep)
	word := Hash(row + uint32(col/2)*HashStep)
	return word>>(16*(col%2))&0xffff >= d.Threshold()
}

// Threshold is the least 16-bit draw that survives.
func (d Dropout) Threshold() uint32 { return uint32(d.Rate*65536 + 0.5) }

// HashStep, 2³² over the golden ratio, spaces the counters that Hash scrambles.
const HashStep = 0x9e3779b9

// Hash is MurmurHash3's 32-bit finalizer.
func Hash(x uint32) uint32 {
	x = (x ^ x>>16) * 0x85ebca6b
	x = (x ^ x>>13) * 0xc2b2ae35
	return x ^ x>>16
}

// Piece is a run of consecutive tokens of one document.
type Piece struct {
	Len      int
	Position int    // of its first token
	Past     []Span // the slots of the Cache that it sees
	Slot     int    // with a Cache, Attend stores its keys and values from this slot on
}

// Span is a run of slots in a Cache.
type Span struct{ Start, Len int }

// Tokens is what Arrange made of a list of pieces.
type Tokens interface {
	// Len is N.
	Len() int
}

// Attention is what Attend needs beside the tokens' own projections.
type Attention struct {
	Heads, KVHeads, HeadDim int
	Tokens                  Tokens
	// PrefixK and PrefixV are [S·K·prefix, h] and contiguous, or absent.
	PrefixK, PrefixV Tensor
	// Cache is [S·slots, 2·K·h] and contiguous, or absent. A slot holds one token's keys and values,
	// in the device's own layout. A piece's Past may name slots that the same call stores.
	Cache Tensor
}

// Gate is the aggregator beyond its first matrix product. Its tensors are F32 and contiguous.
type Gate struct {
	HiddenBias Tensor // [1, d]
	Weight     Tensor // [P, d]
	Bias       Tensor // [1, P]
	Smoothing  float32
}

// Moments describe columns over Count rows, which may lie on several devices:
// mean = Sum / Count and deviation = √(Squares / (Count − 1)).
type Moments struct {
	Sum, Squares Tensor // F32 [1, cols]
	Count        int
}

// WhitenEpsilon is added to a deviation before dividing by it.
const WhitenEpsilon = 1e-8

// Update is one step of AdamW:
//
//	g = GradScale · grad
//	m = Beta1 m + (1 − Beta1) g
//	v = Beta2 v + (1 − Beta2) g²
//	value = value (1 − Rate · Decay) − Rate · (m / Debias1) / (√(v / Debias2) + Epsilon)
type Update struct {
	Rate, Decay, GradScale float32
	Beta1, Beta2, Epsilon  float32
	Debias1, Debias2       float32
}

// Info describes a device before it is opened.
type Info struct {
	Backend string `json:"backend"` // "cpu" or "cuda"
	Index   int    `json:"index"`   // the GPU's number on its machine
	Name    string `json:"name"`
	Memory  int64  `json:"memory"` // free bytes
}

// Offer is a device that a command has picked and that any package may open.
type Offer struct {
	Info
	// Open must be called on the locked goroutine that will use the device.
	Open func(precision Type) (Device, error)
}
