package main

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/ndlora/ndl/model"
)

// display shows a run on standard error: on a terminal as a bar under a few lines that stay,
// and otherwise as a log.
type display struct {
	mu       sync.Mutex
	bar      *progressbar.ProgressBar
	room     int // for text beside the bar
	steps    int
	lastStep time.Time
	lastLine time.Time
	lastDraw time.Time
	pace     time.Duration // a running mean of the time between steps
}

func (d *display) line(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.print(fmt.Sprintf(format, args...))
}

func (d *display) print(text string) {
	if d.bar != nil {
		d.bar.Clear()
		defer d.bar.RenderBlank()
	}
	prefix := ""
	if !cli.Terminal() {
		prefix = time.Now().Format(time.TimeOnly) + " "
	}
	for line := range strings.Lines(text) {
		fmt.Fprintln(os.Stderr, prefix+printable(strings.TrimSuffix(line, "\n")))
	}
}

func (d *display) greet(o coordinator.Options, at cluster.Address, local bool) {
	d.line("%s: %s, into %s", o.Base.Name, outline(o.Settings, model.Trainable(o.Model.Config, o.Settings)), o.Out)
	d.line("listening on %s", at)
	if local && o.Workers == 1 {
		return
	}
	d.line("waiting for %s; join with: ndl-worker --coordinator %s", plural.Count(o.Workers, "worker"), at)
	if ip := net.ParseIP(o.Listen.Host); ip.IsLoopback() || o.Listen.Host == "localhost" {
		d.line("only this machine can join; --listen HOST:PORT lets others in")
	} else {
		d.line("on other machines, first set NDL_TOKEN to what `ndl-coord token` prints here")
	}
}

func outline(s model.Settings, trainable int) string {
	return fmt.Sprintf("%s, %s, %s", plural.Count(s.Streams, "stream"), plural.Count(trainable, "trained value"), s.Precision)
}

// Noted implements coordinator.Watcher.
func (d *display) Noted(e coordinator.Event) { d.line("%s", e.Text) }

// Seated implements coordinator.Watcher.
func (d *display) Seated(s coordinator.Status) {
	rows := layoutTable(s.Workers)
	for i, row := range rows {
		rows[i] = row[:len(row)-1] // traffic and readings are left to status, so that the rest fits a terminal
	}
	var table strings.Builder
	cli.Table(&table, rows)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.print(fmt.Sprintf("training from step %d of %d:\n%s", min(s.Step+1, s.Steps), s.Steps, &table))
	d.steps, d.lastStep, d.pace = s.Steps, time.Now(), 0
	if d.bar == nil && cli.Terminal() {
		// A line that wraps cannot be redrawn. The percentage and the bar's edges take 10 columns.
		columns, _, _ := term.GetSize(int(os.Stderr.Fd()))
		columns = cmp.Or(columns, 80)
		width := min(max(columns-80, 4), 30)
		d.room = max(columns-width-10, 0)
		d.bar = progressbar.NewOptions(s.Steps, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(width),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionShowDescriptionAtLineEnd())
	}
	if d.bar != nil {
		d.bar.Set(s.Step)
	}
}

// Recorded implements coordinator.Watcher.
func (d *display) Recorded(r coordinator.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.HeldOut {
		d.print(fmt.Sprintf("held out after step %d  %s", r.Step, figures(r)))
		return
	}
	if took := time.Since(d.lastStep); d.pace == 0 || r.Step <= 2 { // the first step also weighs bt
		d.pace = took
	} else {
		d.pace += (took - d.pace) / 4
	}
	d.lastStep = time.Now()
	left := d.pace * time.Duration(d.steps-r.Step)
	stays := time.Since(d.lastLine) >= time.Second
	if d.bar != nil {
		stays = r.Step%max(d.steps/10, 1) == 0
		if time.Since(d.lastDraw) >= 100*time.Millisecond && r.Step < d.steps {
			d.bar.Set(r.Step)
			d.bar.Describe(progress(r, d.steps, left, d.room))
			d.lastDraw = time.Now()
		}
	}
	if stays || r.Step == 1 || r.Step == d.steps {
		d.print("step " + progress(r, d.steps, left, math.MaxInt))
		d.lastLine = time.Now()
	}
}

// Rewound implements coordinator.Watcher.
func (d *display) Rewound(int) {}

func (d *display) finish() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bar != nil {
		d.bar.Clear()
		d.bar = nil
	}
}

// progress describes a step in so many columns. Where they are short, bt gives way first.
func progress(r coordinator.Record, steps int, left time.Duration, columns int) string {
	rest := left.Round(time.Second).String()
	if left >= time.Hour {
		rest = strings.TrimSuffix(left.Round(time.Minute).String(), "0s")
	}
	text := fmt.Sprintf("%d/%d  %s  %s left", r.Step, steps, figures(r), rest)
	if len(text) > columns && r.BT != 0 {
		r.BT = 0
		return progress(r, steps, left, columns)
	}
	return text[:min(len(text), columns)]
}

func figures(r coordinator.Record) string {
	text := fmt.Sprintf("loss %.3f", r.Loss)
	if r.Loss != r.CE {
		text += fmt.Sprintf("  ce %.3f", r.CE)
	}
	if r.BT != 0 {
		text += fmt.Sprintf("  bt %.1f", r.BT)
	}
	if r.Diversity != 0 {
		text += fmt.Sprintf("  D %.3f", r.Diversity)
	}
	if r.TokensPerSecond != 0 {
		text += fmt.Sprintf("  %.0f tok/s", r.TokensPerSecond)
	}
	return text
}
