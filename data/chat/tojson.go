package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

var tojsonFilter = regexp.MustCompile(`\|\s*tojson\b`)

// toJSON is the filter as transformers defines it, by Python's json.dumps. The library's own
// sorts keys when it indents and prints 1.0 as 1, and either would change the ids of a tool.
func toJSON(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 1 {
		return jinja.None(), errors.New("tojson takes its options by name")
	}
	d := dumper{comma: ", ", colon: ": ", sorted: options["sort_keys"].IsTruthy(), ascii: options["ensure_ascii"].IsTruthy()}
	if pair := options["separators"]; pair.IsList() {
		d.comma, d.colon = pair.AsList().Get(0).AsString(), pair.AsList().Get(1).AsString()
	}
	d.value(args[0])
	if indent := options["indent"]; indent.IsInt() {
		var indented bytes.Buffer
		err := json.Indent(&indented, d.Bytes(), "", strings.Repeat(" ", int(indent.AsInt())))
		return jinja.NewString(indented.String()), err
	}
	return jinja.NewString(d.String()), nil
}

type dumper struct {
	bytes.Buffer
	comma, colon  string
	sorted, ascii bool
}

func (d *dumper) value(v jinja.Value) {
	switch {
	case v.IsString():
		d.text(v.AsString())
	case v.IsBool():
		fmt.Fprint(d, v.AsBool())
	case v.IsInt():
		fmt.Fprint(d, v.AsInt())
	case v.IsFloat():
		d.float(v.AsFloat())
	case v.IsList():
		d.members('[', ']', v.AsList().Len(), func(i int) { d.value(v.AsList().Get(i)) })
	case v.IsDict():
		keys := v.AsDict().OrderedKeys()
		if d.sorted {
			keys = slices.Sorted(slices.Values(keys))
		}
		d.members('{', '}', len(keys), func(i int) {
			member, _ := v.AsDict().Get(keys[i])
			d.text(keys[i])
			d.WriteString(d.colon)
			d.value(member)
		})
	default:
		d.WriteString("null")
	}
}

func (d *dumper) members(open, close byte, n int, write func(int)) {
	d.WriteByte(open)
	for i := range n {
		if i > 0 {
			d.WriteString(d.comma)
		}
		write(i)
	}
	d.WriteByte(close)
}

func (d *dumper) float(x float64) {
	format := byte('f')
	if size := math.Abs(x); size != 0 && size < 1e-4 || size >= 1e16 {
		format = 'e'
	}
	text := strconv.FormatFloat(x, format, -1, 64)
	if d.WriteString(text); !strings.ContainsAny(text, ".e") {
		d.WriteString(".0")
	}
}

func (d *dumper) text(s string) {
	d.WriteByte('"')
	for _, r := range s {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			d.Write([]byte{'\\', `"\bfnrt`[i]})
		} else if r < ' ' || d.ascii && r > '~' {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(d, `\u%04x`, unit)
			}
		} else {
			d.WriteRune(r)
		}
	}
	d.WriteByte('"')
}
