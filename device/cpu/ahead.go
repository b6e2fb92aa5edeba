package cpu

import "github.com/ndlora/ndl/device/cpu/internal/kernel"

// The processor cannot foresee where a product goes next, and a burst of prefetches stalls it
// as much as the misses would. So a worker lists the memory that it will soon need, and the
// next strip fetches it at an even pace between its multiplications.

// expanse is equal runs of memory at equal distances.
type expanse struct {
	from                uintptr
	stride, bytes, runs int
}

// expanseOf is the memory of rows × cols of v from an element. An absent matrix has none.
func expanseOf(v view, row, col, rows, cols int) expanse {
	if v.Data == nil {
		return expanse{}
	}
	size := v.Type.Size()
	return expanse{from: uintptr(v.Data) + uintptr(row*v.Stride+col*size), stride: v.Stride, bytes: cols * size, runs: rows}
}

// part is the i-th of n nearly equal parts.
func (e expanse) part(i, n int) expanse {
	if e.runs >= n {
		first := i * e.runs / n
		e.from, e.runs = e.from+uintptr(first*e.stride), (i+1)*e.runs/n-first
	} else {
		first := i * e.bytes / n
		e.from, e.bytes = e.from+uintptr(first), (i+1)*e.bytes/n-first
	}
	return e
}

// leftBand is the memory that left reads for the same arguments.
func (a *operand) leftBand(row, k, rows, depth int) expanse {
	if a.transposed {
		return expanseOf(a.view, k, row, depth, rows)
	}
	return expanseOf(a.view, row, k, rows, depth)
}

// frozenBlock is the memory that right reads for the same arguments, if b is a Weight.
func (w *worker) frozenBlock(b *operand, k, col, depth, cols int) expanse {
	if b.frozen.Data == nil || min(depth, cols) <= 0 {
		return expanse{}
	}
	if !b.transposed {
		k, col, depth, cols = col, k, cols, depth
	}
	corner := w.panelsFrom(b.frozen, steps(b.Type, k), col)
	return expanse{from: uintptr(corner.Data), stride: corner.Next, bytes: panelBytes(w.Set, b.Type, depth), runs: ceilDiv(cols, w.Panel)}
}

// wishes counts what is listed in the worker's strip.
type wishes struct{ runs, bytes int }

func (w *worker) wish(e expanse) {
	if e.runs > 0 && e.bytes > 0 && w.wishes.runs < kernel.MostRuns {
		run := kernel.Run{From: e.from &^ (cacheLine - 1), To: e.from + uintptr(e.bytes), Rows: e.runs, Stride: e.stride}
		w.strip.Ahead[w.wishes.runs] = run
		w.wishes.runs++
		w.wishes.bytes += run.Rows * int(run.To-run.From)
	}
}

// grant hands the list to the strip.
func (w *worker) grant(s *kernel.Strip) {
	s.Ahead[w.wishes.runs], s.Pace = s.Endless(), 0
	if w.wishes.runs > 0 {
		// A quarter more than is needed, so that the last run arrives in time.
		tiles := ceilDiv(s.Rows, kernel.TileRows) * ceilDiv(s.Cols, w.Panel)
		s.Pace = min(cacheLine, 1+w.wishes.bytes*5/4/(w.Fetches*s.Steps*tiles))
		w.wishes = wishes{}
	}
}
