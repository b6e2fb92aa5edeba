package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
)

// MaxRecord is the most bytes that one record may take.
const MaxRecord = 256 << 20

var errTooLong = fmt.Errorf("the record is over the limit of %d MiB: look for a quote or bracket that is never closed, or split the document", MaxRecord>>20)

// Format is how a file is laid out, once it is decompressed.
type Format int

// The formats. Plain text is not made of records; see Text.
const (
	Unknown Format = iota
	JSON
	Table
	Parquet
	Plain
)

// Endings lists the endings that FormatOf knows, for messages.
const Endings = ".jsonl, .json, .csv, .tsv, .txt or .md (each with .gz or .zst too), or .parquet"

// FormatOf tells a file's format from its name.
func FormatOf(name string) Format {
	name = strings.ToLower(name)
	if filepath.Ext(name) == ".parquet" {
		return Parquet
	}
	if compressionOf(name) != nil {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	switch filepath.Ext(name) {
	case ".jsonl", ".json", ".ndjson":
		return JSON
	case ".csv", ".tsv":
		return Table
	case ".txt", ".md":
		return Plain
	}
	return Unknown
}

// Record is one row of a file.
type Record struct {
	File string
	Line int    // where it starts; in Parquet, the number of the row. Both count from 1.
	JSON []byte // not yet checked. A table's cells are all strings.
}

// Errorf makes an error that names the record's file and line.
func (r Record) Errorf(format string, args ...any) error {
	unit := "line"
	if FormatOf(r.File) == Parquet {
		unit = "row"
	}
	return fmt.Errorf("%s, %s %d: %w", r.File, unit, r.Line, fmt.Errorf(format, args...))
}

// Fields checks the record and gives it as a JSON object.
func (r Record) Fields() (gjson.Result, error) {
	if !utf8.Valid(r.JSON) {
		return gjson.Result{}, r.Errorf("%w", ErrEncoding)
	}
	// jsontext is the faster, and stricter only about lone surrogates. The standard library has the last word.
	if !jsontext.Value(r.JSON).IsValid(jsontext.AllowDuplicateNames(true)) {
		if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(r.JSON, new(any))); bad {
			return gjson.Result{}, r.Errorf("bad JSON at byte %d of the record (%w): mend or remove it; each line must hold one whole object", syntax.Offset, syntax)
		}
	}
	fields := gjson.ParseBytes(r.JSON)
	if !fields.IsObject() {
		return fields, r.Errorf(`the record is %.40s, not an object such as {"text": "..."}`, fields.Raw)
	}
	return fields, nil
}

// Decode stores the record in v, as json.Unmarshal does.
func (r Record) Decode(v any) error {
	if _, err := r.Fields(); err != nil {
		return err
	}
	if err := json.Unmarshal(r.JSON, v); err != nil {
		return r.Errorf("%w", err)
	}
	return nil
}

// File is what records are read from. Only Parquet needs ReadAt.
type File interface {
	io.Reader
	io.ReaderAt
}

// ReadFile yields the records of a file on the disk. It ends after the first error.
func ReadFile(path string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		info, err := os.Stat(path)
		var file *os.File
		if err == nil {
			file, err = os.Open(path)
		}
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer file.Close()
		Read(path, file, info.Size())(yield)
	}
}

// Read is ReadFile for a file that is open. It reads no further than the caller goes.
func Read(name string, file File, size int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		r := &reader{Record{File: name, Line: 1}, yield}
		var err error
		switch format := FormatOf(name); format {
		case Parquet:
			err = r.parquet(file, size)
		case JSON, Table:
			err = r.text(file, format)
		default:
			yield(Record{}, fmt.Errorf("%s is not a file of records: its name must end in .jsonl, .json, .csv, .tsv or .parquet", name))
		}
		if err != nil {
			yield(Record{}, r.at.Errorf("%w", err))
		}
	}
}

// reader is the state that the formats share.
type reader struct {
	at    Record // the place that has been reached, which an error is blamed on
	yield func(Record, error) bool
}

// emit reports whether the caller wants more.
func (r *reader) emit(object []byte) bool {
	return r.yield(Record{r.at.File, r.at.Line, object}, nil)
}

func (r *reader) text(file io.Reader, format Format) error {
	text, err := Text(r.at.File, file)
	if err != nil {
		return err
	}
	if format == Table {
		return r.table(text)
	}
	return r.json(text)
}
