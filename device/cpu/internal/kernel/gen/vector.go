package main

import (
	"fmt"
	"math"
)

// This file hides the differences between the instruction sets. The tail of a row is one
// masked vector with AVX-512, and with AVX2 a loop whose vectors hold one element in every lane.

// matrix is an argument being walked.
type matrix struct {
	name string
	row  string // the register that points at its row
	element
}

// at addresses the current column.
func (m matrix) at() string { return fmt.Sprintf("(%s)(CX*%d)", m.row, m.element) }

func (f *function) view(name string, t element) matrix {
	m := matrix{name, f.pointer(), t}
	f.op("MOVQ", f.arg(name+"_Data"), m.row)
	return m
}

func (f *function) slice(name string) matrix {
	m := matrix{name, f.pointer(), f32}
	f.op("MOVQ", f.arg(name+"_base"), m.row)
	return m
}

// width prepares eachVector for rows as long as an argument says.
func (f *function) width(name string) {
	f.op("MOVQ", f.arg(name), "R15")
	f.widthInR15()
}

func (f *function) widthInR15() {
	f.op("MOVQ", "R15", "DX")
	f.op("ANDQ", -f.lanes, "DX")
	if f.wide {
		f.op("MOVL", "R15", "CX")
		f.op("ANDL", f.lanes-1, "CX")
		f.op("MOVL", 1, "AX")
		f.op("SHLL", "CX", "AX")
		f.op("DECL", "AX")
		f.op("KMOVW", "AX", "K1")
	}
}

// eachVector runs body along a row.
func (f *function) eachVector(body func()) {
	f.op("XORL", "CX", "CX")
	f.restOfRow(body)
}

// restOfRow is eachVector from the column in CX, which begins a vector.
func (f *function) restOfRow(body func()) {
	pass := func(end string, step int, loops bool) {
		defer f.scope()()
		again, done := f.label("vector"), f.label("done")
		f.op("CMPQ", "CX", end)
		f.op("JGE", done)
		if loops {
			f.mark(again)
		}
		body()
		if loops {
			f.op("ADDQ", step, "CX")
			f.op("CMPQ", "CX", end)
			f.op("JLT", again)
		}
		f.mark(done)
	}
	pass("DX", f.lanes, true)
	f.tail = true
	pass("R15", 1, !f.wide)
	f.tail = false
}

// eachElement runs body over the arguments rows × cols of the views.
func (f *function) eachElement(views []matrix, body func()) {
	f.width("cols")
	f.op("MOVQ", f.arg("rows"), "BX")
	f.repeat("BX", func() {
		f.eachVector(body)
		f.nextRow(views)
	})
}

func (f *function) nextRow(views []matrix) {
	for _, m := range views {
		f.op("ADDQ", f.arg(m.name+"_Stride"), m.row)
	}
}

// do is a new register that holds a op b. Only b may be a constant.
func (f *function) do(op string, a vec, b any) vec {
	result := f.vec()
	f.op(op, b, a, result)
	return result
}

// apply is a = a op b.
func (f *function) apply(op string, a vec, b any) { f.op(op, b, a, a) }

func (f *function) number(x float32) any { return f.constant(math.Float32bits(x)) }

// copy is a new register that holds an operand.
func (f *function) copy(operand any) vec {
	v := f.vec()
	f.op("VMOVUPS", operand, v)
	return v
}

func (f *function) zero() vec {
	v := f.vec()
	f.apply("VXORPS", v, v)
	return v
}

// scalar is a new register with an argument in every lane.
func (f *function) scalar(name string) vec { return f.broadcast(f.arg(name)) }

func (f *function) broadcast(address string) vec {
	v := f.vec()
	f.op("VBROADCASTSS", address, v)
	return v
}

// read fills the lanes of a new register from memory; a bfloat16 lands in a lane's low half.
func (f *function) read(address string, t element) vec {
	v, move := f.vec(), map[element]string{f32: "VMOVUPS", bf16: "VPMOVZXWD"}[t]
	switch {
	case !f.tail:
		f.op(move, address, v)
	case f.wide:
		f.op(move+".Z", address, "K1", v)
	case t == f32:
		f.op("VBROADCASTSS", address, v)
	default:
		f.op("VPBROADCASTW", address, v)
		f.apply("VPSRLD", v, 16)
	}
	return v
}

// widen reads memory as float32.
func (f *function) widen(address string, t element) vec {
	v := f.read(address, t)
	if t == bf16 {
		f.apply("VPSLLD", v, 16)
	}
	return v
}

func (f *function) load(m matrix) vec { return f.widen(m.at(), m.element) }

// write is the inverse of read. It spoils v.
func (f *function) write(address string, t element, v vec) {
	defer f.scope()()
	move := map[element]string{f32: "VMOVUPS", bf16: "VPMOVDW"}[t]
	switch {
	case f.wide && f.tail:
		f.op(move, v, "K1", address)
	case f.wide || t == f32 && !f.tail:
		f.op(move, v, address)
	case t == f32:
		f.op("VMOVSS", v.as('X'), address)
	case f.tail:
		f.op("VPEXTRW", 0, v.as('X'), address)
	default:
		high := f.vec().as('X')
		f.op("VEXTRACTI128", 1, v, high)
		f.apply("VPACKUSDW", v.as('X'), high)
		f.op("VMOVDQU", v.as('X'), address)
	}
}

// narrow is the inverse of widen, with rounding to even. It spoils v.
func (f *function) narrow(address string, t element, v vec) {
	defer f.scope()()
	switch {
	case t == f32:
		f.write(address, t, v)
	case f.pairs:
		f.encode("VCVTNEPS2BF16", v, f.register(0), v.as('Y'))
		if f.tail {
			f.op("VMOVDQU16", v.as('Y'), "K1", address)
		} else {
			f.op("VMOVUPS", v.as('Y'), address)
		}
	default:
		const ordered = 7 // a NaN is cut, since a carry could turn it into a number
		carry := f.do("VPSRLD", v, 16)
		f.apply("VANDPS", carry, f.constant(1))
		f.apply("VPADDD", carry, f.constant(0x7fff))
		if f.wide {
			f.op("VCMPPS", ordered, v, v, "K2")
			f.op("VPADDD", carry, v, "K2", v)
		} else {
			numbers := f.vec()
			f.op("VCMPPS", ordered, v, v, numbers)
			f.apply("VANDPS", carry, numbers)
			f.apply("VPADDD", v, carry)
		}
		f.apply("VPSRLD", v, 16)
		f.write(address, t, v)
	}
}

func (f *function) store(m matrix, v vec) { f.narrow(m.at(), m.element, v) }

// accumulate is total = v op total, in the lanes that count.
func (f *function) accumulate(op string, total, v vec) {
	defer f.scope()()
	switch {
	case !f.tail:
		f.op(op, total, v, total)
	case f.wide:
		f.op(op, total, v, "K1", total)
	default:
		f.op("VBLENDPS", 1, f.do(op, v, total), total, total)
	}
}

// result makes the function return the fold of total.
func (f *function) result(op string, total vec) { f.op("VMOVSS", f.fold(op, total), f.arg("ret")) }

// fold joins the lanes of total with op, in its first lane.
func (f *function) fold(op string, total vec) vec {
	other := f.vec()
	if f.wide {
		f.op("VEXTRACTF64X4", 1, total, other.as('Y'))
		f.apply(op, total.as('Y'), other.as('Y'))
	}
	f.op("VEXTRACTF128", 1, total.as('Y'), other.as('X'))
	total, other = total.as('X'), other.as('X')
	f.apply(op, total, other)
	for _, swap := range []int{0b01001110, 0b10110001} {
		f.op("VPERMILPS", swap, total, other)
		f.apply(op, total, other)
	}
	return total
}

// powers are the coefficients, from the highest down, of the polynomials nearest to 2ˣ on [0, 1]
// that are exact at 0. Their relative errors, 8e-8 and 9e-5, are below the rounding of each type.
var powers = map[element][]float32{
	f32:  {0.00186713102, 0.00901702829, 0.0557999146, 0.24016445, 0.693151312, 1},
	bf16: {0.0770671024, 0.227644925, 0.695116802, 1},
}

// exp2 is x = 2ˣ, as exactly as the type t can tell.
func (f *function) exp2(x vec, t element) {
	defer f.scope()()
	const down = 9
	fraction := f.vec()
	if f.wide {
		f.op("VREDUCEPS", down, x, fraction)
	} else {
		for _, bound := range []struct {
			op    string
			limit float32
		}{{"VMAXPS", -127}, {"VMINPS", 128}} { // the exponents of 0 and ∞
			f.op("VMOVUPS", f.number(bound.limit), fraction)
			f.op(bound.op, x, fraction, x) // in this order a NaN survives
		}
		whole := f.vec()
		f.op("VROUNDPS", down, x, whole)
		f.op("VSUBPS", whole, x, fraction)
		f.op("VCVTPS2DQ", whole, x)
		f.apply("VPADDD", x, f.constant(127))
		f.apply("VPSLLD", x, 23)
	}
	power := f.copy(f.number(powers[t][0]))
	for _, c := range powers[t][1:] {
		f.op("VFMADD213PS", f.number(c), fraction, power)
	}
	if f.wide {
		f.op("VSCALEFPS", x, power, x)
	} else {
		f.apply("VMULPS", x, power)
	}
}

// sigmoid is a new register that holds 1 / (1 + e⁻ˣ).
func (f *function) sigmoid(x vec, t element) vec {
	s := f.do("VMULPS", x, f.number(-math.Log2E))
	defer f.scope()()
	f.exp2(s, t)
	f.apply("VADDPS", s, f.number(1))
	if f.wide && t == bf16 {
		f.op("VRCP14PS", s, s)
	} else {
		f.op("VDIVPS", s, f.copy(f.number(1)), s)
	}
	return s
}
