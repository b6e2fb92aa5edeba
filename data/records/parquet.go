package records

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/tidwall/gjson"
)

func (r *reader) parquet(file io.ReaderAt, size int64) error {
	table := &parquetTable{}
	err := guard(func() error {
		// A large buffer keeps the requests few when the file is remote.
		opened, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.ReadBufferSize(256<<10))
		if err == nil {
			table.rows = parquet.NewGenericReader[any](opened)
		}
		return err
	})
	for ; err == nil; r.at.Line++ {
		if err = guard(table.next); err != nil {
			break
		}
		if len(table.object) > MaxRecord {
			return errTooLong
		}
		if !r.emit(table.object) {
			return nil
		}
	}
	if err == io.EOF && table.rows != nil && int64(r.at.Line) > table.rows.NumRows() {
		return nil
	}
	return fmt.Errorf("the Parquet file is cut off or damaged (%w): copy or download it again", err)
}

// guard makes an error of a panic, which is how the library meets some kinds of damage.
func guard(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return read()
}

type parquetTable struct {
	rows   *parquet.GenericReader[any]
	row    [1]parquet.Row
	object []byte // the row that was read last
}

func (t *parquetTable) next() error {
	if n, err := t.rows.ReadRows(t.row[:]); n == 0 {
		return err
	}
	var value any
	if err := t.rows.Schema().Reconstruct(&value, t.row[0]); err != nil {
		return err
	}
	t.object = appendValue(nil, value, t.rows.Schema())
	return nil
}

// appendValue writes a value as JSON, with fields in the schema's order, which chat templates
// can see. What JSON cannot hold, such as an image or a NaN, becomes null.
func appendValue(text []byte, value any, node parquet.Node) []byte {
	switch value := value.(type) {
	case []byte:
		return appendValue(text, string(value), node)
	case string:
		if utf8.ValidString(value) {
			return gjson.AppendJSONString(text, value)
		}
	case []any:
		for !node.Repeated() && len(node.Fields()) == 1 {
			node = node.Fields()[0]
		}
		if node.Repeated() && len(node.Fields()) == 1 {
			node = node.Fields()[0]
		}
		text = append(text, '[')
		for i, element := range value {
			if i > 0 {
				text = append(text, ',')
			}
			text = appendValue(text, element, node)
		}
		return append(text, ']')
	case map[string]any:
		return appendObject(text, value, node)
	default:
		if plain, err := json.Marshal(value); err == nil {
			return append(text, plain...)
		}
	}
	return append(text, "null"...)
}

func appendObject(text []byte, object map[string]any, node parquet.Node) []byte {
	text = append(text, '{')
	written := 0
	write := func(key string, node parquet.Node) {
		if value, ok := object[key]; ok {
			text = appendValue(appendKey(text, written, key), value, node)
			written++
			delete(object, key)
		}
	}
	for _, field := range node.Fields() {
		write(field.Name(), field)
	}
	for _, key := range slices.Sorted(maps.Keys(object)) { // a map's keys are not in the schema
		write(key, node)
	}
	return append(text, '}')
}
