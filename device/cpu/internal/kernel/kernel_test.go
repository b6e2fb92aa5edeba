package kernel

import (
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/ndlora/ndl/device"
)

// trial makes a kernel's arguments. Two trials with one seed make the same ones.
type trial struct {
	*rand.Rand
	rows, cols int
	buffers    []View // with a margin around what the kernel gets
}

const bufferRows, bufferCols, margin = 80, 160, 3

func (t *trial) anyType() device.Type { return []device.Type{device.F32, device.BF16}[t.IntN(2)] }

func (t *trial) number() float32 { return 4*t.Float32() - 2 }

func (t *trial) view(kind device.Type) View {
	v := View{Data: unsafe.Pointer(&make([]float32, bufferRows*bufferCols)[0]), Stride: bufferCols * kind.Size(), Type: kind}
	for i := range bufferRows * bufferCols {
		v.Set(0, i, t.number())
	}
	t.buffers = append(t.buffers, v)
	return v.From(margin, margin)
}

func (t *trial) floats() []float32 { return t.view(device.F32).Floats(t.cols) }

func (t *trial) returned(x float32) { t.view(device.F32).Set(0, 0, x) }

func (t *trial) queries() []Query {
	queries := make([]Query, t.rows)
	for r := range queries {
		queries[r] = Query{Sees: t.IntN(t.cols + 1), Base: t.number(), Sum: t.number()}
	}
	return queries
}

// extreme is a view that begins with the values at which a careless exponential fails.
func (t *trial) extreme(kind device.Type) View {
	v := t.view(kind)
	for i, x := range []float32{-1e30, -200, -88, -20, 0, 20} {
		v.Set(0, i, x)
	}
	return v
}

var trials = map[string]func(*Set, *trial){
	"Multiply": func(set *Set, t *trial) {
		kind, depth, cols := t.anyType(), 2+2*t.IntN(20), 16*(1+t.IntN(9))
		a, b := t.view(device.BF16), t.view(device.BF16) // exact in both types
		s := &Strip{C: t.view(t.anyType()), Rows: 1 + t.IntN(3*TileRows), Cols: cols, Steps: depth * kind.Size() / Word, Scale: 1}
		if t.IntN(2) == 0 {
			s.Scale = t.number()
		}
		for range t.IntN(len(s.Terms) + 1) {
			s.Plus([]View{s.C, t.view(t.anyType())}[t.IntN(2)])
		}
		left := View{Data: unsafe.Pointer(&make([]float32, s.Rows*depth)[0]), Stride: depth * Word}
		if set.Pairs {
			left.Type = kind
		}
		convert(left, a, s.Rows, depth)
		s.A = Left{Data: left.Data, Row: left.Stride, Step: Word}
		s.B = Panels{Data: unsafe.Pointer(&make([]float32, depth*(cols+set.Panel))[0]), Next: depth * set.Panel * Word, Type: kind}
		for col := 0; col < cols; col += set.Panel {
			pack := map[device.Type]func(dst, src View, rows, cols int){device.F32: convert, device.BF16: interleave}[kind]
			panel := View{Data: unsafe.Add(s.B.Data, col/set.Panel*s.B.Next), Stride: set.Panel * Word, Type: kind}
			pack(panel, b.From(0, col), depth, min(set.Panel, cols-col))
		}
		s.Pace, s.Ahead[0], s.Ahead[1] = 64, Run{From: 64, To: 1000, Rows: 3, Stride: 4096}, s.Endless()
		set.Multiply(s)
	},
	"Interleave": func(set *Set, t *trial) { set.Interleave(t.view(device.BF16), t.view(device.BF16), t.rows, t.cols) },
	"Transpose":  func(set *Set, t *trial) { set.Transpose(t.view(device.F32), t.view(device.F32), t.rows, t.cols) },
	"TransposePairs": func(set *Set, t *trial) {
		set.TransposePairs(t.view(device.BF16), t.view(device.BF16), 32, 32)
	},
	"Convert": func(set *Set, t *trial) { set.Convert(t.view(t.anyType()), t.view(t.anyType()), t.rows, t.cols) },
	"Drop": func(set *Set, t *trial) {
		kind := t.anyType()
		set.Drop(t.view(kind), t.view(kind), t.cols, t.Uint32(), 1+t.Uint32N(1<<16))
	},
	"Gate": func(set *Set, t *trial) {
		kind := t.anyType()
		set.Gate(t.view(kind), t.extreme(kind), t.view(kind), t.rows, t.cols)
	},
	"GateBackward": func(set *Set, t *trial) {
		kind := t.anyType()
		set.GateBackward(t.view(kind), t.view(kind), t.extreme(kind), t.view(kind), t.rows, t.cols)
	},
	"Rotate": func(set *Set, t *trial) {
		kind := t.anyType()
		set.Rotate(t.view(kind), t.view(kind), t.view(device.F32), t.view(device.F32), t.rows, t.cols, -1)
	},
	"Exp": func(set *Set, t *trial) {
		p := t.view(t.anyType())
		sum := set.Exp(p, t.extreme(device.F32).Floats(t.cols), t.Float32(), t.number())
		t.view(p.Type).Set(0, 0, sum)
	},
	"Weigh": func(set *Set, t *trial) {
		p, queries := t.view(t.anyType()), t.queries()
		set.Weigh(p, t.extreme(device.F32), queries, t.cols, t.Float32())
		sums := t.view(p.Type)
		for r, q := range queries {
			sums.Set(r, 0, q.Sum)
		}
	},
	"WeighBackward": func(set *Set, t *trial) {
		kind := t.anyType()
		set.WeighBackward(t.view(kind), t.view(kind), t.extreme(device.F32), t.view(device.F32), t.queries(), t.cols, t.Float32())
	},
	"Max": func(set *Set, t *trial) {
		x := t.floats()
		for i := range x {
			x[i] -= 3 // below the zeros of a masked load
		}
		t.returned(set.Max(x))
	},
	"Dot":     func(set *Set, t *trial) { t.returned(set.Dot(t.floats(), t.floats())) },
	"Combine": func(set *Set, t *trial) { set.Combine(t.floats(), t.floats(), t.floats(), t.number(), t.number()) },
	"Mul":     func(set *Set, t *trial) { set.Mul(t.floats(), t.floats(), t.floats(), t.number()) },
	"MulAdd":  func(set *Set, t *trial) { set.MulAdd(t.floats(), t.floats(), t.floats(), t.number()) },
	"AdamW": func(set *Set, t *trial) {
		v := t.floats()
		mul(v, v, v, 1)
		set.AdamW(t.floats(), t.floats(), v, t.floats(), device.Update{
			Rate: 0.3, Decay: 0.1, GradScale: 0.7, Beta1: 0.9, Beta2: 0.95, Epsilon: 0.01, Debias1: 0.19, Debias2: 0.0975,
		})
	},
}

// tolerances allow F32 another order of up to 70 sums, and BF16 a rounding the other way.
// Results below 1 are held to them absolutely, since they may be differences of larger ones.
var tolerances = map[device.Type]float64{device.F32: 1e-5, device.BF16: 1.0 / 128}

func TestAgainstPortable(t *testing.T) {
	for name, run := range trials {
		t.Run(name, func(t *testing.T) {
			for seed := range 71 {
				try := func(set *Set) []View {
					t := &trial{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), rows: seed * 13 % 37, cols: seed}
					run(set, t)
					return t.buffers
				}
				want := try(&portable)
				for _, set := range vectorSets() {
					for b, got := range try(set) {
						for i := range bufferRows * bufferCols {
							x, y := float64(got.At(0, i)), float64(want[b].At(0, i))
							if x != y && !(math.Abs(x-y) <= tolerances[got.Type]*max(1, math.Abs(y))) {
								t.Fatalf("%s, seed %d, argument %d at (%d, %d): got %g, want %g",
									set.Name, seed, b, i/bufferCols-margin, i%bufferCols-margin, x, y)
							}
						}
					}
				}
			}
		})
	}
}

func TestRoundingIsExact(t *testing.T) {
	var values []float32
	for _, high := range []uint32{0x0000, 0x3f80, 0x3f81, 0xbf81, 0x7f7f, 0xff7f, 0x7fff, 0xffc0} {
		for _, low := range []uint32{0, 0x7fff, 0x8000, 0x8001, 0xffff} {
			if high != 0 || low == 0 { // AVX-512 BF16 flushes subnormal numbers
				values = append(values, math.Float32frombits(high<<16|low))
			}
		}
	}
	values = append(values, float32(math.Inf(1)), float32(math.Inf(-1)))
	for _, set := range Supported() {
		got := make([]uint16, len(values))
		set.Convert(View{Data: unsafe.Pointer(&got[0]), Type: device.BF16}, Row(values), 1, len(values))
		for i, x := range values {
			if got[i] != device.ToBF16(x) {
				t.Errorf("%s rounds %#x to %#x, want %#x", set.Name, math.Float32bits(x), got[i], device.ToBF16(x))
			}
		}
	}
}

// The trainer finds a broken step by its NaN, so no clamp may swallow one.
func TestExpKeepsNaNAndOverflows(t *testing.T) {
	for _, set := range Supported() {
		p := make([]float32, 4)
		set.Exp(Row(p), []float32{float32(math.NaN()), float32(math.Inf(-1)), 1000, 0}, 1, 0)
		if !math.IsNaN(float64(p[0])) || p[1] != 0 || !math.IsInf(float64(p[2]), 1) || p[3] != 1 {
			t.Errorf("%s gives %v, want [NaN 0 +Inf 1]", set.Name, p)
		}
	}
}
