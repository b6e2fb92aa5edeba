package infer

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ndlora/ndl/device"
)

// The test writes each token into its slot, as a decoder would, and checks that no lease ever
// sees another's.
func TestCacheNeverMixesSequencesOrLosesSlots(t *testing.T) {
	const slots = 200
	type held struct {
		lease
		ids []int32
	}
	for seed := range uint64(50) {
		random, c := rand.New(rand.NewPCG(seed, 0)), newCache(slots)
		var memory [slots]int32
		var running []held
		end := func(i int) {
			h := running[i]
			var seen []int32
			for _, s := range append(slices.Clone(h.shared), h.own) {
				seen = append(seen, memory[s.Start:][:s.Len]...)
			}
			if !slices.Equal(seen, h.ids) {
				t.Fatalf("seed %d: a lease on %v reads %v", seed, h.ids, seen)
			}
			c.release(h.lease)
			running = slices.Delete(running, i, i+1)
		}
		for range 500 {
			ids := make([]int32, 1+random.IntN(1+random.IntN(slots)))
			for i := range ids {
				ids[i] = int32(random.IntN(8) / 7) // mostly zeros, so that beginnings agree
			}
			l, ok := c.lend(ids[:len(ids)-1], len(ids))
			if !ok && len(running) == 0 {
				t.Fatalf("seed %d: an idle cache has no room for %d tokens", seed, len(ids))
			} else if ok {
				copy(memory[l.own.Start:][:l.own.Len], ids[length(l.shared):])
				c.keep(&l, ids[:random.IntN(len(ids)+1)])
				running = append(running, held{l, ids})
			}
			if !ok || random.IntN(2) == 0 {
				end(random.IntN(len(running)))
			}
		}
		for len(running) > 0 {
			end(0)
		}
		for c.evict() {
		}
		if !slices.Equal(c.free, []device.Span{{Len: slots}}) {
			t.Fatalf("seed %d: only %v is free at the end", seed, c.free)
		}
	}
}
