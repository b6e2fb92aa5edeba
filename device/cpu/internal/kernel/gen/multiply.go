package main

import "fmt"

const tileRows, cacheLine = 6, 64

// The general registers of multiply.
const (
	strip   = "DI"
	upper   = "SI" // rows 0 to 2 of A
	lower   = "R8" // rows 3 to 5
	rowSize = "R9"
	step    = "R10"
	panel   = "R11"
	right   = "DX" // the current step of B
	column  = "R12"
	run     = "R13" // of Ahead
	ahead   = "R15" // the next address to fetch
)

func field(path string) string { return fmt.Sprintf("(Strip_%s)(%s)", path, strip) }

// multiply covers a strip with tiles, row by row.
func multiply(f *function) {
	f.op("MOVQ", f.arg("s"), strip)
	f.op("MOVQ", field("A+Left_Row"), rowSize)
	f.op("MOVQ", field("A+Left_Step"), step)
	f.op("LEAQ", field("Ahead"), run)
	f.op("MOVQ", "Run_From("+run+")", ahead)
	f.op("MOVQ", field("Rows"), "AX")
	f.op("MOVQ", "AX", field("RowsLeft"))
	f.op("MOVQ", 0, field("RowsDone"))
	again := f.label("rows")
	f.mark(again)
	f.tiles()
	f.op("ADDQ", tileRows, field("RowsDone"))
	f.op("SUBQ", tileRows, field("RowsLeft"))
	f.op("JGT", again)
}

// tiles goes along the panels. The last may be narrower, so there is a version for each number of vectors.
func (f *function) tiles() {
	f.op("MOVQ", field("B+Panels_Data"), panel)
	f.op("XORL", column, column)
	for vectors := f.vectors; vectors > 0; vectors-- {
		again, narrower := f.label("panel"), f.label("narrower")
		f.mark(again)
		f.op("LEAQ", fmt.Sprintf("%d(%s)", vectors*f.lanes, column), "AX")
		f.op("CMPQ", "AX", field("Cols"))
		f.op("JGT", narrower)
		f.tile(vectors)
		f.op("ADDQ", vectors*f.lanes, column)
		f.op("ADDQ", field("B+Panels_Next"), panel)
		f.op("JMP", again)
		f.mark(narrower)
	}
}

// tile computes a few rows of one panel, with all their sums in registers.
func (f *function) tile(vectors int) {
	defer f.scope()()
	sums := make([][]vec, tileRows)
	for r := range sums {
		for range vectors {
			sums[r] = append(sums[r], f.zero())
		}
	}
	f.op("MOVQ", field("RowsDone"), upper)
	f.op("IMULQ", rowSize, upper)
	f.op("ADDQ", field("A+Left_Data"), upper)
	f.op("LEAQ", fmt.Sprintf("(%s)(%s*2)", upper, rowSize), lower)
	f.op("ADDQ", rowSize, lower)
	f.op("MOVQ", panel, right)
	f.op("MOVQ", field("Steps"), "CX")
	f.op("MOVQ", field("Pace"), "BX")
	f.byType(field("B+Panels_Type"), func(t element) {
		done := f.label("summed")
		for rows := tileRows; rows > 0; rows-- {
			fewer := f.label("fewer")
			f.op("CMPQ", field("RowsLeft"), rows)
			f.op("JLT", fewer)
			f.repeat("CX", func() {
				f.step(sums[:rows], t)
				f.fetch()
				if rows < tileRows {
					f.stream()
				}
			})
			f.op("JMP", done)
			f.mark(fewer)
		}
		f.mark(done)
	})
	f.finish(sums)
}

// step adds the products of one step of B.
func (f *function) step(sums [][]vec, t element) {
	// round multiplies a word of each row of A by the vectors of B, as prepare leaves them.
	round := func(prepare func(b vec), multiply func(a, b, sum vec)) {
		defer f.scope()()
		var bs []vec
		for v := range sums[0] {
			bs = append(bs, f.copy(fmt.Sprintf("%d(%s)", 4*v*f.lanes, right)))
			prepare(bs[v])
		}
		a := f.vec()
		for r, row := range sums {
			f.op("VBROADCASTSS", "("+[]string{upper, lower}[r/3]+")"+[]string{"", "(" + rowSize + "*1)", "(" + rowSize + "*2)"}[r%3], a)
			for v, sum := range row {
				multiply(a, bs[v], sum)
			}
		}
		f.op("ADDQ", step, upper)
		if len(sums) > 3 {
			f.op("ADDQ", step, lower)
		}
	}
	asItIs := func(vec) {}
	fused := func(a, b, sum vec) { f.op("VFMADD231PS", b, a, sum) }
	switch {
	case t == f32:
		round(asItIs, fused)
	case f.pairs:
		round(asItIs, func(a, b, sum vec) { f.encode("VDPBF16PS", b, a, sum) })
	default:
		round(func(b vec) { f.apply("VPSLLD", b, 16) }, fused)
		round(func(b vec) { f.apply("VANDPS", b, f.constant(0xffff0000)) }, fused)
	}
	f.op("ADDQ", 4*f.lanes*f.vectors, right)
}

// fetches is how many cache lines a step may ask for: with two, a weight streams in behind as few as two tiles.
func (set isa) fetches() int { return set.vectors / 2 }

// fetch moves on through the strip's runs, by the pace in BX each time.
func (f *function) fetch() {
	within, nextRow := f.label("within"), f.label("row")
	for range f.fetches() {
		f.op("PREFETCHT1", "("+ahead+")")
		f.op("ADDQ", "BX", ahead)
	}
	f.op("CMPQ", ahead, "Run_To("+run+")")
	f.op("JCS", within)
	f.op("MOVQ", "Run_Stride("+run+")", "AX")
	f.op("ADDQ", "AX", "Run_From("+run+")")
	f.op("ADDQ", "AX", "Run_To("+run+")")
	f.op("DECQ", "Run_Rows("+run+")")
	f.op("JNZ", nextRow)
	f.op("ADDQ", "$Run__size", run)
	f.mark(nextRow)
	f.op("MOVQ", "Run_From("+run+")", ahead)
	f.mark(within)
}

// stream asks for B well ahead of the current step. A short tile is mostly a decoded token's, whose B comes
// from memory, and the more rows it has, the fewer steps the processor looks ahead by itself.
func (f *function) stream() {
	const distance = 8192
	for offset := 0; offset < 4*f.lanes*f.vectors; offset += cacheLine {
		f.op("PREFETCHT0", fmt.Sprintf("%d(%s)", distance+offset, right))
	}
}

// finish scales the sums, adds the terms and stores C.
func (f *function) finish(sums [][]vec) {
	const view = "R14"
	// eachSum visits the sums beside their addresses in the View that the register view points at.
	eachSum := func(visit func(sum vec, address string, t element)) {
		f.op("MOVQ", "View_Stride("+view+")", "BX")
		f.op("MOVQ", field("RowsDone"), "AX")
		f.op("IMULQ", "BX", "AX")
		f.op("ADDQ", "View_Data("+view+")", "AX")
		f.byType("View_Type("+view+")", func(t element) {
			done := f.label("done")
			f.op("LEAQ", fmt.Sprintf("(AX)(%s*%d)", column, t), "AX")
			for r, row := range sums {
				if r > 0 {
					f.op("CMPQ", field("RowsLeft"), r)
					f.op("JEQ", done)
					f.op("ADDQ", "BX", "AX")
				}
				for v, sum := range row {
					release := f.scope()
					visit(sum, fmt.Sprintf("%d(AX)", v*f.lanes*int(t)), t)
					release()
				}
			}
			f.mark(done)
		})
	}

	unscaled, release := f.label("unscaled"), f.scope()
	f.op("CMPL", field("Scale"), 0x3f800000) // 1.0
	f.op("JEQ", unscaled)
	scale := f.vec()
	f.op("VBROADCASTSS", field("Scale"), scale)
	for _, row := range sums {
		for _, sum := range row {
			f.apply("VMULPS", sum, scale)
		}
	}
	f.mark(unscaled)
	release()

	f.op("LEAQ", field("Terms"), view)
	f.op("MOVQ", field("TermCount"), "CX")
	f.repeat("CX", func() {
		eachSum(func(sum vec, address string, t element) {
			if t == f32 {
				f.apply("VADDPS", sum, address)
			} else {
				f.apply("VADDPS", sum, f.widen(address, t))
			}
		})
		f.op("ADDQ", "$View__size", view)
	})
	f.op("LEAQ", field("C"), view)
	eachSum(func(sum vec, address string, t element) { f.narrow(address, t, sum) })
}
