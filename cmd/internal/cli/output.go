package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// JSON prints a value on one line.
func JSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Table prints rows in aligned columns.
func Table(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// Terminal reports whether somebody is watching standard error.
func Terminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// Progress returns a function, safe for many goroutines, that shows on standard error how
// far one job after another has come: as a bar on a terminal, and otherwise as a line now
// and then. A total of 0 is unknown. Jobs that end quickly show nothing.
func Progress() func(what string, done, total int64) {
	p := &progress{every: 10 * time.Second}
	if Terminal() {
		p.every = 200 * time.Millisecond
	}
	return p.report
}

type progress struct {
	mu    sync.Mutex
	every time.Duration
	what  string
	shown time.Time
	bar   *progressbar.ProgressBar
}

func (p *progress) report(what string, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if what != p.what || done == total {
		if p.bar != nil {
			p.bar.Clear()
		}
		p.what, p.shown, p.bar = what, time.Now(), nil
	}
	if time.Since(p.shown) < p.every {
		return
	}
	p.shown = time.Now()
	switch {
	case Terminal():
		p.draw(done, total)
	case total > 0:
		fmt.Fprintf(os.Stderr, "%s: %d%%\n", what, 100*done/total)
	default:
		fmt.Fprintf(os.Stderr, "%s: %d\n", what, done)
	}
}

func (p *progress) draw(done, total int64) {
	if p.bar == nil {
		if total == 0 {
			total = -1 // a spinner
		}
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(p.what),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	}
	p.bar.Set64(done)
}
