//go:build cuda

package cuda

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"gorgonia.org/cu"

	"github.com/ndlora/ndl/device"
)

// profile times every operation between two events.
type profile struct {
	intervals []interval
	used      int // how many have been recorded and not yet collected
	totals    map[string]timing
}

type interval struct {
	name       string
	begin, end cu.Event
}

type timing struct {
	calls        int
	milliseconds float64
}

// maxPending bounds the events; past it the profile waits for the GPU.
const maxPending = 4096

// timed wraps an operation in events.
func (d *Device) timed(name string, operation func() error) func() error {
	return func() error {
		p := d.profile
		if p.used == maxPending {
			if err := d.wait(); err != nil {
				return err
			}
		}
		if p.used == len(p.intervals) {
			begin, beginErr := d.event(cu.DefaultEvent)
			end, endErr := d.event(cu.DefaultEvent)
			if err := cmp.Or(beginErr, endErr); err != nil {
				return err
			}
			p.intervals = append(p.intervals, interval{begin: begin, end: end})
		}
		next := &p.intervals[p.used]
		next.name = name
		p.used++
		return cmp.Or(next.begin.Record(d.stream), operation(), next.end.Record(d.stream))
	}
}

// collect adds up what has been recorded. The stream must be idle.
func (p *profile) collect() error {
	if p == nil {
		return nil
	}
	recorded := p.intervals[:p.used]
	p.used = 0
	for _, i := range recorded {
		elapsed, err := i.begin.Elapsed(i.end)
		if err != nil {
			return explain(err)
		}
		total := p.totals[i.name]
		p.totals[i.name] = timing{total.calls + 1, total.milliseconds + elapsed}
	}
	return nil
}

// print writes the table in one piece, since other GPUs may be printing theirs.
func (p *profile) print(w io.Writer, gpu device.Info) {
	names := slices.Sorted(maps.Keys(p.totals))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(p.totals[b].milliseconds, p.totals[a].milliseconds) })
	all := 0.0
	for _, name := range names {
		all += p.totals[name].milliseconds
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "GPU %d (%s): %.1f ms in operations\n", gpu.Index, gpu.Name, all)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "share\tms\tcalls\tµs each\t  operation")
	for _, name := range names {
		t := p.totals[name]
		fmt.Fprintf(table, "%.1f%%\t%.2f\t%d\t%.1f\t  %s\n", 100*t.milliseconds/all, t.milliseconds, t.calls, 1000*t.milliseconds/float64(t.calls), name)
	}
	table.Flush()
	w.Write(text.Bytes())
}
