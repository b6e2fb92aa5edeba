package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/ndlora/ndl/eval/stats"
)

// Table is one table, in no format yet.
type Table struct {
	Name   string // of its anchor and its CSV file
	Title  string
	Notes  []string
	Header []string
	Rows   [][]Cell
	Folded bool // too long to show unasked
}

// Cell is text, or a number and how it reads. The zero Cell is empty.
type Cell struct {
	Text   string
	Value  *float64 // what a spreadsheet gets
	Strong bool
}

func (t *Table) add(cells ...Cell) { t.Rows = append(t.Rows, cells) }

func (t *Table) note(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}

// Numeric reports whether a column holds numbers, which align to the right.
func (t Table) Numeric(column int) bool {
	for _, row := range t.Rows {
		if row[column].Value != nil {
			return true
		}
	}
	return false
}

func text(s string) Cell { return Cell{Text: s} }

func number(format string, value float64) Cell {
	return Cell{Text: fmt.Sprintf(format, value), Value: &value}
}

func count(n int) Cell { return number("%.0f", float64(n)) }

func large(n int) Cell { return Cell{Text: humanize.Comma(int64(n)), Value: new(float64(n))} }

func optional(format string, value *float64) Cell {
	if value == nil {
		return Cell{}
	}
	return number(format, *value)
}

func percent(share *float64) Cell {
	if share == nil {
		return Cell{}
	}
	return number("%+.1f%%", 100**share)
}

func ends(format string, i *stats.Interval) (low, high Cell) {
	if i == nil {
		return Cell{}, Cell{}
	}
	return number(format, i.Low), number(format, i.High)
}

func pValue(p float64) Cell {
	cell := number("%.2g", p)
	cell.Strong = p < stats.Level
	return cell
}

const starsNote = "* p < 0.05, ** p < 0.01, *** p < 0.001"

func (c Cell) starred(p float64) Cell {
	for _, level := range []float64{stats.Level, 0.01, 0.001} {
		if p < level {
			c.Text += "*"
		}
	}
	return c
}

// Line is text on one line, with what cannot be printed spelled out, so that a terminal does not act on it.
func Line(s string) string {
	var line strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}

// Strings is the header and the rows as lines of text.
func (t Table) Strings() [][]string {
	return t.render(Line, func(c Cell) string { return Line(c.Text) })
}

func (t Table) render(heading func(string) string, cell func(Cell) string) [][]string {
	rows := make([][]string, 1+len(t.Rows))
	for _, name := range t.Header {
		rows[0] = append(rows[0], heading(name))
	}
	for i, row := range t.Rows {
		for _, c := range row {
			rows[1+i] = append(rows[1+i], cell(c))
		}
	}
	return rows
}

// markup is what Markdown acts on inside a line, bare addresses included.
var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$@]|://|www\\.")

func markdownText(s string) string {
	return markup.ReplaceAllStringFunc(Line(s), func(match string) string {
		last := len(match) - 1
		return match[:last] + `\` + match[last:]
	})
}

func (t Table) writeMarkdown(w io.Writer) {
	rows := t.render(markdownText, func(c Cell) string {
		if c.Strong {
			return "**" + markdownText(c.Text) + "**"
		}
		return markdownText(c.Text)
	})
	rule := make([]string, len(t.Header))
	for i := range rule {
		if rule[i] = "---"; t.Numeric(i) {
			rule[i] = "--:"
		}
	}
	fmt.Fprintf(w, "\n## %s\n\n", markdownText(t.Title))
	for _, row := range append([][]string{rows[0], rule}, rows[1:]...) {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
	for _, note := range t.Notes {
		fmt.Fprintf(w, "\n%s\n", markdownText(note))
	}
}

// formula finds where a spreadsheet would start one: at a cell's start, or after a semicolon
// or a tab, at which some split even a file of commas.
var formula = regexp.MustCompile(`(^|[;\t\r\n])([\s"]*[=+\-@＝＋－＠])`)

func spreadsheetText(s string) string { return formula.ReplaceAllString(s, "$1'$2") }

func (t Table) writeCSV(w io.Writer) error {
	// Without a byte order mark, Excel does not read UTF-8.
	if _, err := io.WriteString(w, "\uFEFF"); err != nil {
		return err
	}
	return csv.NewWriter(w).WriteAll(t.render(spreadsheetText, func(c Cell) string {
		if c.Value != nil {
			return strconv.FormatFloat(*c.Value, 'g', 10, 64)
		}
		return spreadsheetText(c.Text)
	}))
}
