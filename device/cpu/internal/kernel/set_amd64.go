package kernel

import "golang.org/x/sys/cpu"

func vectorSets() []*Set {
	x := &cpu.X86
	switch {
	case !x.HasAVX2 || !x.HasFMA:
		return nil
	case !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512DQ || !x.HasAVX512VL:
		return []*Set{&avx2}
	case !x.HasAVX512BF16:
		return []*Set{&avx2, &avx512}
	}
	return []*Set{&avx2, &avx512, &avx512bf16}
}

// withEdges completes a transpose that takes only whole blocks of lanes × 4 words.
func withEdges(blocks func(dst, src View, rows, cols int), lanes int) func(dst, src View, rows, cols int) {
	return func(dst, src View, rows, cols int) {
		whole := cols & -4
		switch blocks(dst, src, rows, cols); {
		case rows < lanes:
			whole = 0
		case rows%lanes != 0: // one more block, which overlaps the last
			blocks(dst.Words().From(0, rows-lanes), src.From(rows-lanes, 0), lanes, cols)
		}
		if whole < cols {
			transpose(dst.From(whole, 0), src.Words().From(0, whole), rows, cols-whole)
		}
	}
}
