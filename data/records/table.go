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
	rows := newCSV(m, separator(r.at.File, head))
	var columns []string
	for {
		cells, err := rows.Read()
		var parse *csv.ParseError
		switch {
		case err == io.EOF:
			return nil
		case errors.As(err, &parse):
			r.at.Line = parse.StartLine
			return fmt.Errorf(`%w: put the cell in quotes, and write each quote within it as ""`, parse.Err)
		case err != nil:
			return err
		}
		m.taken = 0
		r.at.Line, _ = rows.FieldPos(0)
		switch {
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
