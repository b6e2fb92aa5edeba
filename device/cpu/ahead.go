package cpu

import "github.com/ndlora/ndl/device/cpu/internal/kernel"

// The processor cannot foresee where a product goes next, and a burst of prefetches stalls it
// as much as the misses would. So a worker lists the memory that it will soon need, and the
// next strip fetches it at an even pace between its multiplications.

// wishes counts what is listed in the worker's strip.
type wishes struct{ runs, bytes int }

func (w *worker) wishRun(from uintptr, bytes int) {
	if w.wishes.runs < kernel.MostRuns {
		run := kernel.Run{From: from &^ (cacheLine - 1), To: from + uintptr(bytes)}
		w.strip.Ahead[w.wishes.runs] = run
		w.wishes.runs++
		w.wishes.bytes += int(run.To - run.From)
	}
}

// wish lists part of a matrix.
func (w *worker) wish(v view, rows, cols int) {
	for r := range rows {
		w.wishRun(uintptr(v.Data)+uintptr(r*v.Stride), cols*v.Type.Size())
	}
}

// grant hands the list to the strip.
func (w *worker) grant(s *kernel.Strip) {
	s.Ahead[w.wishes.runs], s.Pace = s.Endless(), 0
	if w.wishes.runs > 0 {
		// A quarter more than is needed, so that the last run arrives in time.
		s.Pace = min(cacheLine, 1+w.wishes.bytes*5/4/(w.Fetches*s.Steps*ceilDiv(s.Cols, w.Panel)))
		w.wishes = wishes{}
	}
}

// expanse is equal runs of memory at equal distances, to be listed a part at a time.
type expanse struct {
	from                uintptr
	stride, bytes, runs int
	done                int // bytes of the first run
}

func expanseOf(v view, rows, cols int) expanse {
	return expanse{from: uintptr(v.Data), stride: v.Stride, bytes: cols * v.Type.Size(), runs: rows}
}

// leftBand is the memory that left reads for the same arguments.
func (a *operand) leftBand(row, k, rows, depth int) expanse {
	switch {
	case rows <= 0:
		return expanse{}
	case a.transposed:
		return expanseOf(a.From(k, row), depth, rows)
	}
	return expanseOf(a.From(row, k), rows, depth)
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

// wishPart lists one of so many parts of what is left of e.
func (w *worker) wishPart(e *expanse, parts int) {
	for want := (e.runs*e.bytes - e.done) / parts; want > 0; {
		n := min(want, e.bytes-e.done)
		w.wishRun(e.from+uintptr(e.done), n)
		if want, e.done = want-n, e.done+n; e.done == e.bytes {
			e.from, e.runs, e.done = e.from+uintptr(e.stride), e.runs-1, 0
		}
	}
}
