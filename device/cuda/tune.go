//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/cu"
)

// worthTiming picks out the large, round products [m, k] · [k, n] of training. Those of prompts
// and of short rows seldom come twice.
func worthTiming(batch, m, k, n int) bool {
	return batch*(m*k+k*n+m*n) >= 1<<21 && m%64 == 0 && (k|n)%16 == 0
}

// faster runs a job of some shape apart, or fused if it is large and timing favours that.
// Both ways must leave their inputs as they are, and add to nothing.
func (d *Device) faster(shape any, large bool, apart, fused func()) {
	ways := [...]func(){apart, fused}
	way, ok := d.fusions[shape]
	if !ok && large {
		way = d.choose(fmt.Sprint(shape, sources()), len(ways), func(way int) error {
			ways[way]()
			return d.err
		})
		d.fusions[shape] = way
	}
	ways[way]()
}

// choose returns which of so many ways to do one job is fastest; run queues a way, and may be
// called often. The ways round differently, so the choice is remembered, and later runs give the same bits.
func (d *Device) choose(job string, ways int, run func(way int) error) int {
	if d.Sync() != nil {
		return 0
	}
	choice, err := remember(fmt.Sprintln(d.info.Name, blasVersion(), job, ways), ".choice", func() ([]byte, error) {
		best, err := d.fastest(ways, run)
		return []byte{byte(best)}, cmp.Or(err, d.err)
	})
	if err != nil {
		d.fail("timing its algorithms", err)
		return 0
	}
	return int(choice[0])
}

func (d *Device) fastest(ways int, run func(way int) error) (best int, err error) {
	const timedRuns = 4
	defer func(p *profile) { d.profile = p }(d.profile)
	d.profile = nil
	begin, beginErr := d.event(cu.DefaultEvent)
	end, endErr := d.event(cu.DefaultEvent)
	if err := cmp.Or(beginErr, endErr); err != nil {
		return 0, err
	}
	least := math.Inf(1)
	for way := range ways {
		// The first run loads the code, and keeps the GPU busy while the rest are queued.
		if run(way) != nil {
			continue
		}
		err = begin.Record(d.stream)
		for range timedRuns {
			err = cmp.Or(err, run(way))
		}
		if err = cmp.Or(err, end.Record(d.stream), d.wait()); err != nil {
			return 0, err
		}
		elapsed, err := begin.Elapsed(end)
		if err != nil {
			return 0, err
		}
		// A later way must win by more than the clock's noise.
		if elapsed < 0.98*least {
			best, least = way, elapsed
		}
	}
	return best, nil
}
