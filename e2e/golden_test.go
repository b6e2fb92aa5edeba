//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/golden"
)

// TestGolden runs each case on 1 to 4 worker processes, with the streams split as widely as
// they can be and not split at all. The CPU takes its two precisions by turns. Stand-ins are
// slow, so there, and with -short, a case gets only every fourth layout.
func TestGolden(t *testing.T) {
	t.Parallel()
	type layout struct {
		workers int
		split   bool
	}
	layouts := []layout{{2, true}, {1, false}, {3, true}, {2, false}, {4, true}, {3, false}, {4, false}}
	for i, name := range golden.Names {
		for j, l := range layouts {
			if (standIns || testing.Short()) && (i+j)%4 != 0 {
				continue
			}
			precision := []device.Type{precision(), device.BF16}[(i+j/2)%2]
			t.Run(fmt.Sprintf("%s,%v,workers=%d,split=%t", name, precision, l.workers, l.split), func(t *testing.T) {
				c, groups := golden.Open(t, name, precision), 1
				if l.split {
					groups = min(l.workers, c.Settings.Streams)
				}
				s := newSite(t, c.Args()...)
				up := s.start(l.workers, "--stream-groups", strconv.Itoa(groups))
				for _, p := range slices.Concat([]*process{up}, s.workers) {
					p.succeeds()
				}
				c.CheckRun(t, s.out)
			})
		}
	}
}
