package main

import (
	"math"
	"math/bits"

	"github.com/ndlora/ndl/device"
)

func convert(f *function) {
	f.byType(f.arg("dst_Type"), func(to element) {
		f.byType(f.arg("src_Type"), func(from element) {
			dst, src := f.view("dst", to), f.view("src", from)
			f.eachElement([]matrix{dst, src}, func() {
				if to == from {
					f.write(dst.at(), to, f.read(src.at(), from))
				} else {
					f.store(dst, f.load(src))
				}
			})
		})
	})
}

func drop(f *function) {
	counter, threshold := f.scalar("counter"), f.scalar("threshold")
	f.width("cols")
	f.byType(f.arg("dst_Type"), func(t element) {
		dst, src := f.view("dst", t), f.view("src", t)
		columns := f.copy(f.constant(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
		f.op("XORL", "CX", "CX")
		if t == bf16 {
			f.dropPairs(dst, src, counter, threshold, columns)
		}
		f.restOfRow(func() {
			draw := f.do("VPSRLD", columns, 1)
			f.apply("VPMULLD", draw, f.constant(device.HashStep))
			f.apply("VPADDD", draw, counter)
			f.hash(draw)
			half := f.do("VANDPS", columns, f.constant(1))
			f.apply("VPSLLD", half, 4)
			f.apply("VPSRLVD", draw, half)
			f.apply("VANDPS", draw, f.constant(0xffff))
			f.apply("VPSUBD", draw, threshold)
			f.apply("VPSRAD", draw, 31) // all ones where the draw is too low
			f.apply("VANDNPS", draw, f.read(src.at(), t))
			f.write(dst.at(), t, draw)
			step := f.lanes
			if f.tail {
				step = 1
			}
			f.apply("VPADDD", columns, f.constant(uint32(step)))
		})
	})
}

// dropPairs takes whole vectors of bfloat16, where the halves of a hash lie over the elements that they decide.
func (f *function) dropPairs(dst, src matrix, counter, threshold, columns vec) {
	defer f.scope()()
	counters, highestLoser := f.do("VPMULLD", columns, f.constant(device.HashStep)), f.do("VPSUBD", threshold, f.constant(1))
	f.apply("VPADDD", counters, counter)
	f.op("VPBROADCASTW", highestLoser.as('X'), highestLoser)
	f.op("MOVQ", "R15", "BX")
	f.op("SHRQ", bits.Len(uint(f.lanes)), "BX")
	f.repeat("BX", func() {
		keep := f.copy(counters)
		f.hash(keep)
		f.apply("VPSUBUSW", keep, highestLoser)
		f.apply("VPMINUW", keep, f.constant(0x00010001))
		f.apply("VPMULLW", keep, src.at())
		f.op("VMOVUPS", keep, dst.at())
		f.apply("VPADDD", counters, f.constant(uint32(f.lanes)*device.HashStep))
		f.apply("VPADDD", columns, f.constant(uint32(2*f.lanes)))
		f.op("ADDQ", 2*f.lanes, "CX")
	})
}

// hash is x = device.Hash(x).
func (f *function) hash(x vec) {
	defer f.scope()()
	f.apply("VXORPS", x, f.do("VPSRLD", x, 16))
	f.apply("VPMULLD", x, f.constant(0x85ebca6b))
	f.apply("VXORPS", x, f.do("VPSRLD", x, 13))
	f.apply("VPMULLD", x, f.constant(0xc2b2ae35))
	f.apply("VXORPS", x, f.do("VPSRLD", x, 16))
}

func gate(f *function) {
	f.byType(f.arg("mid_Type"), func(t element) {
		mid, gate, up := f.view("mid", t), f.view("gate", t), f.view("up", t)
		f.eachElement([]matrix{mid, gate, up}, func() {
			g := f.load(gate)
			f.apply("VMULPS", g, f.sigmoid(g, t))
			f.apply("VMULPS", g, f.load(up))
			f.store(mid, g)
		})
	})
}

func gateBackward(f *function) {
	f.byType(f.arg("dGate_Type"), func(t element) {
		dGate, dUp, gate, up := f.view("dGate", t), f.view("dUp", t), f.view("gate", t), f.view("up", t)
		f.eachElement([]matrix{dGate, dUp, gate, up}, func() {
			g, grad, u := f.load(gate), f.load(dUp), f.load(up)
			s := f.sigmoid(g, t)
			f.apply("VMULPS", grad, s)
			f.apply("VMULPS", u, grad)
			f.apply("VMULPS", grad, g)
			f.op("VFNMADD213PS", g, g, s) // g·(1 − s)
			f.op("VFMADD213PS", u, s, u)
			f.store(dGate, u)
			f.store(dUp, grad)
		})
	})
}

func rotate(f *function) {
	sign := f.scalar("sign")
	f.byType(f.arg("x_Type"), func(t element) {
		x, y, cos, sin := f.view("x", t), f.view("y", t), f.view("cos", f32), f.view("sin", f32)
		f.eachElement([]matrix{x, y, cos, sin}, func() {
			a, b, c, s := f.load(x), f.load(y), f.load(cos), f.load(sin)
			f.apply("VMULPS", s, sign)
			first, second := f.do("VMULPS", a, c), f.do("VMULPS", b, c)
			f.op("VFNMADD231PS", b, s, first)
			f.op("VFMADD231PS", a, s, second)
			f.store(x, first)
			f.store(y, second)
		})
	})
}

func exp(f *function) {
	sum, x, scale, shift := f.zero(), f.slice("x"), f.scalar("scale"), f.scalar("shift")
	f.width("x_len")
	f.byType(f.arg("p_Type"), func(t element) {
		p := f.view("p", t)
		f.eachVector(func() {
			e := f.load(x)
			f.op("VFMADD213PS", shift, scale, e)
			f.apply("VMULPS", e, f.number(math.Log2E))
			f.exp2(e, t)
			f.accumulate("VADDPS", sum, e)
			f.store(p, e)
		})
	})
	f.result("VADDPS", sum)
}

func largest(f *function) {
	top, x := f.copy(f.number(float32(math.Inf(-1)))), f.slice("x")
	f.width("x_len")
	f.eachVector(func() { f.accumulate("VMAXPS", top, f.load(x)) })
	f.result("VMAXPS", top)
}

func dot(f *function) {
	sum, x, y := f.zero(), f.slice("x"), f.slice("y")
	f.width("x_len")
	f.eachVector(func() { f.accumulate("VADDPS", sum, f.do("VMULPS", f.load(x), f.load(y))) })
	f.result("VADDPS", sum)
}

func combine(f *function) {
	dst, x, y, a, b := f.slice("dst"), f.slice("x"), f.slice("y"), f.scalar("a"), f.scalar("b")
	f.width("dst_len")
	f.eachVector(func() {
		sum := f.do("VMULPS", f.load(x), a)
		f.op("VFMADD231PS", f.load(y), b, sum)
		f.store(dst, sum)
	})
}

func mul(f *function, add bool) {
	dst, x, y, a := f.slice("dst"), f.slice("x"), f.slice("y"), f.scalar("a")
	f.width("dst_len")
	f.eachVector(func() {
		product := f.do("VMULPS", f.load(x), a)
		if add {
			f.op("VFMADD213PS", f.load(dst), f.load(y), product)
		} else {
			f.apply("VMULPS", product, f.load(y))
		}
		f.store(dst, product)
	})
}

func adamW(f *function) {
	values, m, v, grad := f.slice("values"), f.slice("m"), f.slice("v"), f.slice("grad")
	rate, gradScale, epsilon := f.scalar("u_Rate"), f.scalar("u_GradScale"), f.scalar("u_Epsilon")
	beta1, beta2, debias1, debias2 := f.scalar("u_Beta1"), f.scalar("u_Beta2"), f.scalar("u_Debias1"), f.scalar("u_Debias2")
	kept := f.scalar("u_Decay")
	f.op("VFNMADD213PS", f.number(1), rate, kept)
	// average moves a moment toward x, stores it, and leaves it debiased in x.
	average := func(moment matrix, x, beta, debias vec) {
		defer f.scope()()
		share := f.copy(f.number(1))
		f.apply("VSUBPS", share, beta)
		f.apply("VMULPS", x, share)
		f.op("VFMADD231PS", f.load(moment), beta, x)
		f.store(moment, x)
		f.apply("VDIVPS", x, debias)
	}
	f.width("values_len")
	f.eachVector(func() {
		step := f.load(grad)
		f.apply("VMULPS", step, gradScale)
		deviation := f.do("VMULPS", step, step)
		average(m, step, beta1, debias1)
		average(v, deviation, beta2, debias2)
		f.op("VSQRTPS", deviation, deviation)
		f.apply("VADDPS", deviation, epsilon)
		f.apply("VDIVPS", step, deviation)
		f.apply("VMULPS", step, rate)
		f.op("VFMSUB231PS", f.load(values), kept, step)
		f.store(values, step)
	})
}
