package main

import (
	"fmt"
	"math/bits"
)

// lead is how far these kernels prefetch beyond what they read, as if its rows had no gaps. When decoding they
// have none, and come from memory in runs too short for the processor to notice.
const lead = 2048

func interleave(f *function) {
	dst, even, odd := f.view("dst", f32), f.view("src", bf16), f.view("src", bf16)
	stride := f.pointer()
	f.op("MOVQ", f.arg("src_Stride"), stride)
	f.width("cols")
	f.op("MOVQ", f.arg("rows"), "BX")
	f.op("SHRQ", 1, "BX")
	f.repeat("BX", func() {
		f.op("LEAQ", fmt.Sprintf("(%s)(%s*1)", even.row, stride), odd.row)
		f.eachVector(func() {
			f.op("PREFETCHT0", fmt.Sprintf("%d(%s)(CX*4)", 2*lead, even.row))
			f.store(dst, f.do("VORPS", f.read(even.at(), bf16), f.load(odd)))
		})
		f.op("LEAQ", fmt.Sprintf("(%s)(%s*2)", even.row, stride), even.row)
		f.op("ADDQ", f.arg("dst_Stride"), dst.row)
	})
	f.op("MOVQ", f.arg("rows"), "BX")
	f.op("ANDQ", 1, "BX")
	f.repeat("BX", func() {
		f.eachVector(func() { f.store(dst, f.read(even.at(), bf16)) })
	})
}

func transposeWords(f *function) {
	f.transpose(4, func(r []vec) []vec {
		var out []vec
		for _, unpack := range []string{"VUNPCKLPS", "VUNPCKHPS"} {
			top, bottom := f.do(unpack, r[0], r[1]), f.do(unpack, r[2], r[3])
			out = append(out, f.do("VUNPCKLPD", top, bottom), f.do("VUNPCKHPD", top, bottom))
		}
		return out
	})
}

func transposePairs(f *function) {
	swap := f.constant(0x05040100, 0x07060302, 0x0d0c0908, 0x0f0e0b0a) // of each cell's middle elements
	f.transpose(2, func(r []vec) []vec {
		return []vec{f.do("VPSHUFB", f.do("VUNPCKLPD", r[0], r[1]), swap), f.do("VPSHUFB", f.do("VUNPCKHPD", r[0], r[1]), swap)}
	})
}

// transpose takes whole blocks: a vector's worth of rows, by the n cells in 128 bits. The loads put every
// n-th row into one register, which leaves square only an n × n transpose within each 128 bits.
func (f *function) transpose(n int, square func(rows []vec) []vec) {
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
	f.op("SHRQ", bits.Len(uint(n*len(quarters)))-1, "BX")
	f.repeat("BX", func() {
		for _, q := range quarters {
			f.op("MOVQ", src.row, q)
			f.op("LEAQ", fmt.Sprintf("(%s)(%s*%d)", src.row, stride, n), src.row)
		}
		f.op("MOVQ", dst.row, out)
		f.op("MOVQ", src.row, "AX")
		f.op("MOVQ", f.arg("cols"), "CX")
		f.op("SHRQ", bits.Len(uint(n))-1, "CX")
		f.repeat("CX", func() {
			for offset := 0; offset < n*4*f.lanes; offset += cacheLine {
				f.op("PREFETCHT0", fmt.Sprintf("%d(AX)", lead+offset))
			}
			f.op("ADDQ", n*4*f.lanes, "AX")
			r := make([]vec, n)
			for i := range r {
				r[i] = f.vec()
				f.op("VMOVUPS", nth(i, quarters[0], stride, stride3), r[i].as('X'))
				for q := 1; q < len(quarters); q++ {
					f.op(insert, q, nth(i, quarters[q], stride, stride3), r[i], r[i])
				}
			}
			for i, v := range square(r) {
				f.op("VMOVUPS", v, nth(i, out, outStride, outStride3))
			}
			for _, q := range quarters {
				f.op("ADDQ", 16, q)
			}
			f.op("LEAQ", fmt.Sprintf("(%s)(%s*%d)", out, outStride, n), out)
		})
		f.op("ADDQ", 4*f.lanes, dst.row)
	})
}
