package task

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// row reads the columns of one record, and holds its first error.
type row struct {
	columns map[string]gjson.Result
	filled  bool // whether a template has had any text from a column
	err     error
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// get finds a column, or with dots in the name, a field within one.
func (r *row) get(name string) gjson.Result {
	value := r.column(name)
	if column, field, nested := strings.Cut(name, "."); !value.Exists() && nested {
		value = r.column(column).Get(field)
	}
	if !value.Exists() {
		r.fail("there is no column %q: the row has %q", name, slices.Sorted(maps.Keys(r.columns)))
	} else if value.Type == gjson.Null {
		r.fail("column %q is null: fill it in, or remove the row", name)
	}
	return value
}

// column overlooks letter case, unless two columns differ in nothing else.
func (r *row) column(name string) gjson.Result {
	if value, ok := r.columns[name]; ok {
		return value
	}
	var alike []gjson.Result
	for other, value := range r.columns {
		if strings.EqualFold(other, name) {
			alike = append(alike, value)
		}
	}
	if len(alike) != 1 {
		return gjson.Result{}
	}
	return alike[0]
}

// text reads a column of one value.
func (r *row) text(name string) string { return r.scalar(name, r.get(name)) }

func (r *row) scalar(name string, value gjson.Result) string {
	switch value.Type {
	case gjson.JSON:
		r.fail("column %q holds %.40s where text is expected: name one of its fields after a dot", name, value.Raw)
	case gjson.Number:
		return value.Raw
	}
	return value.String()
}

// list reads a column that holds a list, a list written out as JSON or Python writes it, or one value.
func (r *row) list(name string) []string {
	value := r.get(name)
	if value.Type == gjson.String && gjson.Valid(value.Str) && gjson.Parse(value.Str).IsArray() {
		value = gjson.Parse(value.Str)
	} else if items, ok := pythonList(value.Str); ok {
		return items
	}
	var items []string
	for _, item := range value.Array() {
		items = append(items, r.scalar(name, item))
	}
	return items
}

const pythonString = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	pythonStrings = regexp.MustCompile(pythonString)
	pythonLists   = regexp.MustCompile(`^\s*\[\s*(?:(?:` + pythonString + `)\s*,?\s*)+\]\s*$`)
)

func pythonList(text string) (items []string, ok bool) {
	if !pythonLists.MatchString(text) {
		return nil, false
	}
	for _, quoted := range pythonStrings.FindAllString(text, -1) {
		var item []rune
		for rest := quoted[1 : len(quoted)-1]; rest != ""; {
			c, _, tail, err := strconv.UnquoteChar(rest, quoted[0])
			if err != nil {
				return nil, false
			}
			item, rest = append(item, c), tail
		}
		items = append(items, string(item))
	}
	return items, true
}

var placeholder = regexp.MustCompile(`\{\{|\}\}|\{[^{}]+\}`)

// fill puts each column's text in place of its {name}. What it puts in is not looked at again.
func (r *row) fill(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(found string) string {
		if found == "{{" || found == "}}" {
			return found[:1]
		}
		text := r.text(found[1 : len(found)-1])
		r.filled = r.filled || strings.TrimFunc(text, isSpace) != ""
		return text
	})
}
