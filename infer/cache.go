package infer

import (
	"slices"

	"github.com/ndlora/ndl/device"
)

// maxPrefixes bounds the search for the longest match.
const maxPrefixes = 64

// cache hands out a decoder's slots, and remembers the beginnings of prompts.
type cache struct {
	free     []device.Span // in order, and never adjacent
	prefixes []*prefix     // the least recently used first
}

// prefix is the beginning of a prompt, whose keys and values lie in its parent's slots and then in its own.
type prefix struct {
	ids    []int32
	spans  []device.Span // the last is its own
	parent *prefix       // or nil
	users  int           // leases and other prefixes
}

// lease is a request's room: slots that it shares with a prefix, and slots of its own.
type lease struct {
	from   *prefix // or nil
	shared []device.Span
	own    device.Span
}

func newCache(slots int) *cache { return &cache{free: []device.Span{{Len: slots}}} }

// lend finds room for n tokens that begin with ids, or reports that running requests hold it.
func (c *cache) lend(ids []int32, n int) (lease, bool) {
	for {
		from, known := c.match(ids)
		if own, ok := c.take(n - known); ok {
			if from == nil {
				return lease{own: own}, true
			}
			from.users++
			return lease{from, head(from.spans, known), own}, true
		}
		if !c.evict() {
			return lease{}, false
		}
	}
}

// keep makes a prefix of ids, which the lease's first slots hold, and lets the lease share it.
func (c *cache) keep(l *lease, ids []int32) {
	fresh := len(ids) - length(l.shared)
	if fresh <= 0 || len(c.prefixes) >= maxPrefixes && !c.evict() {
		return
	}
	spans := append(slices.Clone(l.shared), device.Span{Start: l.own.Start, Len: fresh})
	p := &prefix{ids: slices.Clone(ids), spans: spans, parent: l.from, users: 1}
	c.prefixes = append(c.prefixes, p)
	*l = lease{p, spans, device.Span{Start: l.own.Start + fresh, Len: l.own.Len - fresh}}
}

// release ends a lease.
func (c *cache) release(l lease) {
	if l.from != nil {
		l.from.users--
	}
	c.give(l.own)
}

// match finds the prefix that has most of the beginning of ids, and marks it as used.
func (c *cache) match(ids []int32) (best *prefix, known int) {
	at := 0
	for i, p := range c.prefixes {
		if n := Common(p.ids, ids); n > known {
			best, known, at = p, n, i
		}
	}
	if best != nil {
		c.prefixes = append(slices.Delete(c.prefixes, at, at+1), best)
	}
	return best, known
}

// evict forgets the oldest prefix that nothing uses, and reports whether there was one.
func (c *cache) evict() bool {
	i := slices.IndexFunc(c.prefixes, func(p *prefix) bool { return p.users == 0 })
	if i < 0 {
		return false
	}
	p := c.prefixes[i]
	c.prefixes = slices.Delete(c.prefixes, i, i+1)
	c.release(lease{from: p.parent, own: p.spans[len(p.spans)-1]})
	return true
}

// take prefers the first slots, so that a CPU never touches memory that it does not need.
func (c *cache) take(n int) (device.Span, bool) {
	i := slices.IndexFunc(c.free, func(s device.Span) bool { return s.Len >= n })
	if i < 0 {
		return device.Span{}, false
	}
	taken := device.Span{Start: c.free[i].Start, Len: n}
	if c.free[i] = (device.Span{Start: taken.Start + n, Len: c.free[i].Len - n}); c.free[i].Len == 0 {
		c.free = slices.Delete(c.free, i, i+1)
	}
	return taken, true
}

func (c *cache) give(s device.Span) {
	i, _ := slices.BinarySearchFunc(c.free, s, func(a, b device.Span) int { return a.Start - b.Start })
	c.free = join(slices.Insert(c.free, i, s)...)
}

// join lists spans without the empty ones, and with adjacent ones merged.
func join(spans ...device.Span) []device.Span {
	var joined []device.Span
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && joined[last].Start+joined[last].Len == s.Start {
			joined[last].Len += s.Len
		} else if s.Len > 0 {
			joined = append(joined, s)
		}
	}
	return joined
}

// head is the first n slots of some spans.
func head(spans []device.Span, n int) []device.Span {
	first := slices.Clone(spans)
	for i := range first {
		first[i].Len = min(first[i].Len, n)
		n -= first[i].Len
	}
	return join(first...)
}

func length(spans []device.Span) int {
	n := 0
	for _, s := range spans {
		n += s.Len
	}
	return n
}

// Common is the number of tokens with which a and b both begin.
func Common(a, b []int32) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
