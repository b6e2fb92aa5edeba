package report

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/results/resultstest"
	"github.com/ndlora/ndl/internal/browser"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) { must(0, err) }

func ExampleBuild() {
	dir := must(os.MkdirTemp("", "sweep"))
	defer os.RemoveAll(dir)
	check(resultstest.Sweep(dir, 40))
	for _, t := range must(Build(dir, "")).Tables {
		fmt.Print(t.Name, " ")
	}
	// Output: runs scores further best changes tests theorems points trends router cost flop details replies
}

const hostileName = "=1+1<i>"

// written is the folder of a report in which a run's name is hostile, as some replies are.
func written(t *testing.T) string {
	dir, out := t.TempDir(), t.TempDir()
	check(resultstest.Sweep(dir, 40))
	check(os.Rename(filepath.Join(dir, "nd-lora-4"), filepath.Join(dir, hostileName)))
	check(must(Build(dir, "")).Write(out))
	return out
}

func read(dir, name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))) }

func readCSV(dir, name string) [][]string {
	return must(csv.NewReader(strings.NewReader(strings.TrimPrefix(read(dir, name), "\uFEFF"))).ReadAll())
}

func TestCSV(t *testing.T) {
	out := written(t)
	changes := readCSV(out, "changes.csv")
	// On facts, 9 of the 40 rows are right with four streams, and 18 with one.
	if got := []string{changes[0][7], changes[2][0], changes[2][7]}; !slices.Equal(got, []string{"'" + hostileName, "facts", "-50"}) {
		t.Errorf("got %q", got)
	}
	var replies []string
	for _, row := range readCSV(out, "replies.csv") {
		replies = append(replies, row[5])
	}
	for _, want := range []string{resultstest.Hostile[0], "'" + resultstest.Hostile[1], resultstest.Hostile[2]} {
		if !slices.Contains(replies, want) {
			t.Errorf("no reply is %q", want)
		}
	}
}

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{spreadsheetText("-1+2"), "'-1+2"},
		{spreadsheetText(" \t@SUM(A1)"), "' \t@SUM(A1)"},
		{spreadsheetText("a;=1\n+2"), "a;'=1\n'+2"},
		{spreadsheetText("nd-lora, 1+1=2"), "nd-lora, 1+1=2"},
		{markdownText("<b>a|b</b>\n![c](http://d) www.e `f`"), `\<b\>a\|b\</b\>\\n!\[c\](http:/\/d) www\.e ` + "\\`f\\`"},
		{Line("a\tb\x1b[2J\u202eé"), `a\tb\x1b[2J\u202eé`},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestMarkdownTablesKeepTheirShape(t *testing.T) {
	tables, columns := 0, 0
	for line := range strings.Lines(read(written(t), "report.md")) {
		bars := strings.Count(line, "|") - strings.Count(line, `\|`)
		switch {
		case strings.HasPrefix(line, "#"):
			tables, columns = tables+1, 0
		case bars > 0 && columns == 0:
			columns = bars
		case bars > 0 && bars != columns:
			t.Errorf("this row does not have %d bars: %s", columns, line)
		}
	}
	if tables != 1+14 {
		t.Errorf("there are %d headings", tables)
	}
}

func TestPageInABrowser(t *testing.T) {
	ctx := browser.Open(t)
	// Alone in a folder, the page shows that it needs no other file.
	page := filepath.Join(t.TempDir(), Page)
	check(os.Rename(filepath.Join(written(t), Page), page))
	check(chromedp.Do(ctx, chromedp.EmulateViewport(400, 800), chromedp.Navigate("file://"+page)))
	browser.Evaluate[bool](ctx, t, `document.querySelector("#replies summary").click(), true`)
	for expression, want := range map[string]int{
		`document.querySelectorAll("table").length`:                                          14,
		`document.images.length`:                                                             10,
		`[...document.images].filter(i => i.naturalWidth > 0).length`:                        10,
		`document.querySelectorAll("script, i").length`:                                      0,
		`performance.getEntriesByType("resource").length`:                                    0,
		`[...document.links].filter(a => !document.querySelector(a.hash)).length`:            0,
		`Math.max(0, document.documentElement.scrollWidth - document.body.offsetWidth - 32)`: 0,
	} {
		if got := browser.Evaluate[int](ctx, t, expression); got != want {
			t.Errorf("%s is %d, want %d", expression, got, want)
		}
	}
	shown := browser.Evaluate[[]string](ctx, t, `[...document.querySelectorAll("#replies td")].map(cell => cell.innerText)`)
	for _, want := range append([]string{hostileName}, resultstest.Hostile...) {
		if !slices.Contains(shown, want) {
			t.Errorf("the page does not show %q", want)
		}
	}
}

func TestWriteReplacesOnlyAReport(t *testing.T) {
	out, dir := written(t), t.TempDir()
	check(resultstest.Sweep(dir, 5))
	check(os.WriteFile(filepath.Join(out, "notes.csv"), []byte("mine"), 0o644))
	single := must(Build(filepath.Join(dir, "standard-32"), ""))
	check(single.Write(out))
	if _, err := os.Stat(filepath.Join(out, "tests.csv")); err == nil || read(out, "notes.csv") != "mine" {
		t.Error("a stale table is left, or the user's file is not")
	}
	if text := read(out, "report.md"); !strings.Contains(text, "The theory is not fitted") || !strings.Contains(text, "The router is not refitted") {
		t.Errorf("the report does not say what it lacks:\n%s", text)
	}
	check(os.WriteFile(filepath.Join(dir, "report.md"), []byte("mine"), 0o644))
	if err := single.Write(dir); err == nil || read(dir, "report.md") != "mine" {
		t.Errorf("the user's report.md was replaced: %v", err)
	}
}

func TestCorruptionAlone(t *testing.T) {
	dir := t.TempDir()
	if _, err := Build(dir, ""); err == nil {
		t.Error("an empty folder has a report")
	}
	trial := results.Trial{Clean: []float64{1, 1}, Corrupted: []float64{1, 0}, CorruptedD: 0.5}
	check((&results.Corruption{Share: 0.1, Tasks: []results.CorruptedTask{{Name: "quiz", Trials: []results.Trial{trial}}}}).Save(dir))
	tables := must(Build(dir, "")).Tables
	if got := strings.Join(tables[0].Strings()[1][1:], " "); len(tables) != 1 || got != "0.1 quiz +0.5000 -0.5000 0.5000 -1.000 0.5 2" {
		t.Errorf("the row is %s", got)
	}
}

// BenchmarkReport covers nine runs of three tasks.
func BenchmarkReport(b *testing.B) {
	for _, rows := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(rows, " rows"), func(b *testing.B) {
			dir, out := b.TempDir(), b.TempDir()
			check(resultstest.Sweep(dir, rows))
			for b.Loop() {
				check(must(Build(dir, "")).Write(out))
			}
		})
	}
}
