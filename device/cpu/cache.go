package cpu

import "github.com/ndlora/ndl/device"

func (d *processor) checkSlots(span device.Span, slots int) {
	if span.Len != 0 && (min(span.Start, span.Len) < 0 || span.Start+span.Len > slots) {
		d.failf("%d slots from %d on are outside a cache of %d", span.Len, span.Start, slots)
	}
}

// cached visits some slots of the head's keys and values, a page at a time. Within a page, each head's
// keys lie together and so stream in from memory, and a cache that is mostly empty is mostly untouched.
func (q *queries) cached(span device.Span, visit func(chunk)) {
	for done := 0; done < span.Len; {
		slot := span.Start + done
		start := slot - slot%limits.forwardKeys
		page := min(limits.forwardKeys, q.slots-start)
		k := q.cache.From(2*q.streams*q.kvHeads*start+2*(q.stream*q.kvHeads+q.kvHead)*page+slot-start, 0)
		n := min(span.Len-done, start+page-slot)
		visit(chunk{k: k, v: k.From(page, 0), n: n, first: done})
		done += n
	}
}

// store puts the block's keys and values into the cache.
func (q *queries) store(w *worker) {
	q.cached(device.Span{Start: q.piece.Slot + q.first, Len: q.count}, func(c chunk) {
		k, v := q.own(q.first + c.first)
		w.Convert(c.k, k, c.n, q.size)
		w.Convert(c.v, v, c.n, q.size)
	})
}
