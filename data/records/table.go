package records

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// table reads CSV and TSV. The first row that is not empty names the columns.
func (r *reader) table(text *bufio.Reader) error {
	head, _ := text.Peek(headSize)
	m := &meter{text: text}
	var raw bytes.Buffer // what rows has read and not yet given
	rows := newCSV(io.TeeReader(m, &raw), separator(r.at.File, head))
	header, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	rows.TrimLeadingSpace = rows.Comma != '\t' && bytes.Contains(header, []byte{byte(rows.Comma), ' '})
	var columns []string
	for {
		start := rows.InputOffset()
		cells, err := rows.Read()
		row := raw.Next(int(rows.InputOffset() - start))
		if parse, ok := errors.AsType[*csv.ParseError](err); ok {
			r.at.Line = parse.StartLine
			cells, err = withStrayQuotes(row, rows.Comma, parse)
		} else if err == nil {
			r.at.Line, _ = rows.FieldPos(0)
		}
		m.taken = 0
		switch {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case slices.ContainsFunc(cells, func(cell string) bool { return !utf8.ValidString(cell) }):
			return ErrEncoding
		case isEmpty(cells), columns == nil && isHint(cells):
		case columns == nil:
			if columns, err = columnNames(cells); err != nil {
				return err
			}
		case len(cells) < len(columns) || !isEmpty(cells[len(columns):]):
			return fmt.Errorf("the row has %d cells, but the header, %.80q, has %d: remove any title above the header, and quote cells that hold %q",
				len(cells), strings.Join(columns, string(rows.Comma)), len(columns), rows.Comma)
		case !r.emit(object(columns, cells)):
			return nil
		}
	}
}

// withStrayQuotes reads a line whose quotes are part of its text, as in TSV, which often has no
// quoting at all. Allowing them throughout would let one open quote swallow the rows after it.
func withStrayQuotes(row []byte, separator rune, fault *csv.ParseError) ([]string, error) {
	switch oneLine := fault.StartLine == fault.Line; {
	case oneLine && separator == '\t':
		return strings.Split(strings.Trim(string(row), "\n"), "\t"), nil
	case oneLine && fault.Err == csv.ErrBareQuote:
		lenient := newCSV(bytes.NewReader(row), separator)
		lenient.LazyQuotes = true
		return lenient.Read()
	}
	return nil, fmt.Errorf(`%w: put the cell in quotes, and write each quote within it as ""`, fault.Err)
}

func newCSV(text io.Reader, separator rune) *csv.Reader {
	rows := csv.NewReader(text)
	rows.Comma, rows.FieldsPerRecord, rows.ReuseRecord = separator, -1, true
	return rows
}

// separator is the one that gives the header the most columns; among equals, the name decides.
func separator(name string, head []byte) rune {
	candidates := ",;\t|"
	if strings.Contains(strings.ToLower(name), ".tsv") {
		candidates = "\t,;|"
	}
	best, most := ',', 0
	for _, candidate := range candidates {
		cells, _ := newCSV(bytes.NewReader(bytes.TrimLeft(head, " \n")), candidate).Read()
		if len(cells) > most {
			best, most = candidate, len(cells)
		}
	}
	return best
}

func isEmpty(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// isHint recognises a first line such as "sep=;", which is meant for Excel.
func isHint(cells []string) bool { return cells[0] == "sep=" }

func columnNames(cells []string) ([]string, error) {
	names := make([]string, len(cells))
	seen := map[string]bool{}
	for i, cell := range cells {
		if names[i] = strings.TrimSpace(cell); seen[names[i]] && names[i] != "" {
			return nil, fmt.Errorf("two columns are named %q: rename one", names[i])
		}
		seen[names[i]] = true
	}
	for names[len(names)-1] == "" { // left by separators at the end of the line
		names = names[:len(names)-1]
	}
	return names, nil
}

func object(columns, cells []string) []byte {
	text := []byte{'{'}
	for i, column := range columns {
		text = gjson.AppendJSONString(appendKey(text, i, column), cells[i])
	}
	return append(text, '}')
}

// appendKey starts the ith member of a JSON object.
func appendKey(text []byte, i int, key string) []byte {
	if i > 0 {
		text = append(text, ',')
	}
	return append(gjson.AppendJSONString(text, key), ':')
}
