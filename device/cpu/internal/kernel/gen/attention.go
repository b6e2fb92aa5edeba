package main

import "math"

// query points at the current Query.
const query = "R12"

func weigh(f *function) {
	f.byType(f.arg("p_Type"), func(t element) {
		p, x := f.view("p", t), f.view("x", f32)
		f.eachQuery([]matrix{p}, []matrix{x}, func(weight func() vec) {
			sum := f.zero()
			f.eachVector(func() {
				e := weight()
				f.accumulate("VADDPS", sum, e)
				f.store(p, e)
			})
			f.op("VMOVSS", f.fold("VADDPS", sum), "Query_Sum("+query+")")
		})
	})
}

func weighBackward(f *function) {
	f.byType(f.arg("p_Type"), func(t element) {
		p, dx, x, dp := f.view("p", t), f.view("dx", t), f.view("x", f32), f.view("dp", f32)
		f.eachQuery([]matrix{p, dx}, []matrix{x, dp}, func(weight func() vec) {
			sum := f.broadcast("Query_Sum(" + query + ")")
			f.eachVector(func() {
				e, grad := weight(), f.load(dp)
				f.apply("VSUBPS", grad, sum)
				f.apply("VMULPS", grad, e)
				f.store(p, e)
				f.store(dx, grad)
			})
		})
	})
}

// eachQuery runs body on each row, with the width that its query sees, and clears the rest of the outputs.
// weight returns a new register that holds exp(scale·x − Base), where x is the first input.
func (f *function) eachQuery(outputs, inputs []matrix, body func(weight func() vec)) {
	scale := f.scalar("scale")
	f.apply("VMULPS", scale, f.number(math.Log2E))
	f.op("MOVQ", f.arg("queries_base"), query)
	f.op("MOVQ", f.arg("queries_len"), "BX")
	f.repeat("BX", func() {
		// Whole vectors of zeros come first, and the weights overwrite some of them.
		f.op("MOVQ", f.arg("cols"), "R15")
		f.widthInR15()
		f.op("MOVQ", "Query_Sees("+query+")", "CX")
		f.op("ANDQ", -f.lanes, "CX")
		f.restOfRow(func() {
			for _, m := range outputs {
				f.write(m.at(), m.element, f.zero())
			}
		})

		base := f.broadcast("Query_Base(" + query + ")")
		f.apply("VMULPS", base, f.number(math.Log2E))
		f.op("MOVQ", "Query_Sees("+query+")", "R15")
		f.widthInR15()
		body(func() vec {
			e := f.load(inputs[0])
			f.op("VFMSUB213PS", base, scale, e)
			f.exp2(e, outputs[0].element)
			return e
		})
		f.nextRow(append(outputs, inputs...))
		f.op("ADDQ", "$Query__size", query)
	})
}
