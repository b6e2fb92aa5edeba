package kernel

import (
	"math"
	"unsafe"

	"github.com/ndlora/ndl/device"
)

const portablePanel = 16

var portable = Set{
	Name: "portable", Lanes: 1, Panel: portablePanel, Fetches: 1,
	Multiply: multiply, Interleave: interleave, Transpose: transpose, TransposePairs: transposePairs,
	Convert: convert, Drop: drop, Gate: gate, GateBackward: gateBackward, Rotate: rotate,
	Exp: exp, Weigh: weigh, WeighBackward: weighBackward,
	Max: largest, Dot: dot, Combine: combine, Mul: mul, MulAdd: mulAdd, AdamW: adamW,
}

func multiply(s *Strip) {
	for col := 0; col < s.Cols; col += 4 {
		b := unsafe.Add(s.B.Data, col/portablePanel*s.B.Next+col%portablePanel*Word)
		for row := range s.Rows {
			var sums [4]float32
			if s.B.Type == device.BF16 {
				sums = sumPairs(s.A.From(row, 0), b, s.Steps)
			} else {
				sums = sumFloats(s.A.From(row, 0), b, s.Steps)
			}
			for i := range min(4, s.Cols-col) {
				s.Finish(row, col+i, sums[i])
			}
		}
	}
}

// sumFloats multiplies a row by four columns of a panel: four sums hide the adder's latency.
func sumFloats(a Left, panel unsafe.Pointer, steps int) [4]float32 {
	var s0, s1, s2, s3 float32
	for k := range steps {
		x := *(*float32)(a.From(0, k).Data)
		b := (*[4]float32)(unsafe.Add(panel, k*portablePanel*Word))
		s0, s1, s2, s3 = s0+x*b[0], s1+x*b[1], s2+x*b[2], s3+x*b[3]
	}
	return [4]float32{s0, s1, s2, s3}
}

func sumPairs(a Left, panel unsafe.Pointer, steps int) [4]float32 {
	var s0, s1, s2, s3 float32
	for k := range steps {
		x, y := *(*float32)(a.From(0, 2*k).Data), *(*float32)(a.From(0, 2*k+1).Data)
		b := (*[4][2]uint16)(unsafe.Add(panel, k*portablePanel*Word))
		s0 += x*device.FromBF16(b[0][0]) + y*device.FromBF16(b[0][1])
		s1 += x*device.FromBF16(b[1][0]) + y*device.FromBF16(b[1][1])
		s2 += x*device.FromBF16(b[2][0]) + y*device.FromBF16(b[2][1])
		s3 += x*device.FromBF16(b[3][0]) + y*device.FromBF16(b[3][1])
	}
	return [4]float32{s0, s1, s2, s3}
}

func interleave(dst, src View, rows, cols int) {
	for r := 0; r < rows; r += 2 {
		for c := range cols {
			pair := [2]uint16{*(*uint16)(src.From(r, c).Data)}
			if r+1 < rows {
				pair[1] = *(*uint16)(src.From(r+1, c).Data)
			}
			*(*[2]uint16)(dst.Words().From(r/2, c).Data) = pair
		}
	}
}

func transpose(dst, src View, rows, cols int) {
	for r := range rows {
		for c, word := range unsafe.Slice((*uint32)(src.From(r, 0).Data), cols) {
			*(*uint32)(unsafe.Add(dst.Data, c*dst.Stride+r*Word)) = word
		}
	}
}

func transposePairs(dst, src View, rows, cols int) {
	for r := range rows {
		for c, cell := range unsafe.Slice((*[4]uint16)(src.From(r, 0).Data), cols) {
			*(*[4]uint16)(dst.Words().From(c, 2*r).Data) = [4]uint16{cell[0], cell[2], cell[1], cell[3]}
		}
	}
}

func convert(dst, src View, rows, cols int) {
	for r := range rows {
		if dst.Type == src.Type {
			copy(dst.From(r, 0).Bytes(cols), src.From(r, 0).Bytes(cols))
			continue
		}
		for c := range cols {
			dst.Set(r, c, src.At(r, c))
		}
	}
}

func drop(dst, src View, cols int, counter, threshold uint32) {
	for c := range cols {
		x := src.At(0, c)
		if word := device.Hash(counter + uint32(c/2)*device.HashStep); word>>(16*(c%2))&0xffff < threshold {
			x = 0
		}
		dst.Set(0, c, x)
	}
}

func exp32(x float32) float32 { return float32(math.Exp(float64(x))) }

func sigmoid(x float32) float32 { return 1 / (1 + exp32(-x)) }

func gate(mid, gate, up View, rows, cols int) {
	for r := range rows {
		for c := range cols {
			g := gate.At(r, c)
			mid.Set(r, c, g*sigmoid(g)*up.At(r, c))
		}
	}
}

func gateBackward(dGate, dUp, gate, up View, rows, cols int) {
	for r := range rows {
		for c := range cols {
			g, dMid := gate.At(r, c), dUp.At(r, c)
			s := sigmoid(g)
			dGate.Set(r, c, dMid*up.At(r, c)*s*(1+g*(1-s)))
			dUp.Set(r, c, dMid*g*s)
		}
	}
}

func rotate(x, y, cos, sin View, rows, cols int, sign float32) {
	for r := range rows {
		for c := range cols {
			a, b := x.At(r, c), y.At(r, c)
			x.Set(r, c, a*cos.At(r, c)-b*sign*sin.At(r, c))
			y.Set(r, c, b*cos.At(r, c)+a*sign*sin.At(r, c))
		}
	}
}

func exp(p View, x []float32, scale, shift float32) float32 {
	var sum float64 // one float32 would lose the tail of a vocabulary
	for i := range x {
		e := exp32(scale*x[i] + shift)
		p.Set(0, i, e)
		sum += float64(e)
	}
	return float32(sum)
}

func weigh(p, x View, queries []Query, cols int, scale float32) {
	for r, q := range queries {
		clear(p.From(r, 0).Bytes(cols))
		queries[r].Sum = exp(p.From(r, 0), x.From(r, 0).Floats(q.Sees), scale, -q.Base)
	}
}

func weighBackward(p, dx, x, dp View, queries []Query, cols int, scale float32) {
	for r, q := range queries {
		clear(p.From(r, 0).Bytes(cols))
		clear(dx.From(r, 0).Bytes(cols))
		for c := range q.Sees {
			e := exp32(scale*x.At(r, c) - q.Base)
			p.Set(r, c, e)
			dx.Set(r, c, e*(dp.At(r, c)-q.Sum))
		}
	}
}

func largest(x []float32) float32 {
	top := float32(math.Inf(-1))
	for _, v := range x {
		if v > top {
			top = v
		}
	}
	return top
}

func dot(x, y []float32) float32 {
	var sum float64
	for i := range x {
		sum += float64(x[i] * y[i])
	}
	return float32(sum)
}

func combine(dst, x, y []float32, a, b float32) {
	for i := range dst {
		dst[i] = a*x[i] + b*y[i]
	}
}

func mul(dst, x, y []float32, a float32) {
	for i := range dst {
		dst[i] = a * x[i] * y[i]
	}
}

func mulAdd(dst, x, y []float32, a float32) {
	for i := range dst {
		dst[i] += a * x[i] * y[i]
	}
}

func adamW(values, m, v, grad []float32, u device.Update) {
	for i := range values {
		g := u.GradScale * grad[i]
		m[i] = u.Beta1*m[i] + (1-u.Beta1)*g
		v[i] = u.Beta2*v[i] + (1-u.Beta2)*g*g
		deviation := float32(math.Sqrt(float64(v[i] / u.Debias2)))
		values[i] = values[i]*(1-u.Rate*u.Decay) - u.Rate*(m[i]/u.Debias1)/(deviation+u.Epsilon)
	}
}
