package main

import (
	"fmt"
	"math/bits"
)

func interleave(f *function) {
	dst, even, odd := f.view("dst", f32), f.view("src", bf16), f.view("src", bf16)
	stride := f.pointer()
	f.op("MOVQ", f.arg("src_Stride"), stride)
	f.width("cols")
	f.op("MOVQ", f.arg("rows"), "BX")
	f.op("SHRQ", 1, "BX")
	f.repeat("BX", func() {
		f.op("LEAQ", fmt.Sprintf("(%s)(%s*1)", even.row, stride), odd.row)
		f.eachVector(func() { f.store(dst, f.do("VORPS", f.read(even.at(), bf16), f.load(odd))) })
		f.op("LEAQ", fmt.Sprintf("(%s)(%s*2)", even.row, stride), even.row)
		f.op("ADDQ", f.arg("dst_Stride"), dst.row)
	})
	f.op("MOVQ", f.arg("rows"), "BX")
	f.op("ANDQ", 1, "BX")
	f.repeat("BX", func() {
		f.eachVector(func() { f.store(dst, f.read(even.at(), bf16)) })
	})
}

// transpose takes whole blocks of lanes × 4 words. The loads put every fourth row into one
// register, which leaves only a 4 × 4 transpose within each 128 bits.
func transpose(f *function) {
	dst, src := f.view("dst", f32), f.view("src", f32)
	const out, outStride, outStride3, stride, stride3 = "R12", "R13", "R14", "DX", "R15"
	nth := func(i int, base, stride, stride3 string) string {
		return "(" + base + ")" + []string{"", "(" + stride + "*1)", "(" + stride + "*2)", "(" + stride3 + "*1)"}[i]
	}
	f.op("MOVQ", f.arg("src_Stride"), stride)
	f.op("IMUL3Q", 3, stride, stride3)
	f.op("MOVQ", f.arg("dst_Stride"), outStride)
	f.op("IMUL3Q", 3, outStride, outStride3)
	quarters := make([]string, f.lanes/4)
	for q := range quarters {
		quarters[q] = f.pointer()
	}
	insert := map[bool]string{false: "VINSERTF128", true: "VINSERTF32X4"}[f.wide]
	f.op("MOVQ", f.arg("rows"), "BX")
	f.op("SHRQ", bits.Len(uint(f.lanes))-1, "BX")
	f.repeat("BX", func() {
		for _, q := range quarters {
			f.op("MOVQ", src.row, q)
			f.op("LEAQ", fmt.Sprintf("(%s)(%s*4)", src.row, stride), src.row)
		}
		f.op("MOVQ", dst.row, out)
		f.op("MOVQ", f.arg("cols"), "CX")
		f.op("SHRQ", 2, "CX")
		f.repeat("CX", func() {
			var r [4]vec
			for i := range r {
				r[i] = f.vec()
				f.op("VMOVUPS", nth(i, quarters[0], stride, stride3), r[i].as('X'))
				for q := 1; q < len(quarters); q++ {
					f.op(insert, q, nth(i, quarters[q], stride, stride3), r[i], r[i])
				}
			}
			for half, unpack := range []string{"VUNPCKLPS", "VUNPCKHPS"} {
				top, bottom := f.do(unpack, r[0], r[1]), f.do(unpack, r[2], r[3])
				f.op("VMOVUPS", f.do("VUNPCKLPD", top, bottom), nth(2*half, out, outStride, outStride3))
				f.op("VMOVUPS", f.do("VUNPCKHPD", top, bottom), nth(2*half+1, out, outStride, outStride3))
			}
			for _, q := range quarters {
				f.op("ADDQ", 16, q)
			}
			f.op("LEAQ", fmt.Sprintf("(%s)(%s*4)", out, outStride), out)
		})
		f.op("ADDQ", 4*f.lanes, dst.row)
	})
}
