package records

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// spread matches the start of an array, or of an object that is indented over several lines.
var spread = regexp.MustCompile(`^\s*(\[|\{[ \t]*\n)`)

// blank is what may stand around a record. Files that were joined keep their byte order marks.
const blank = " \t\r\n\ufeff"

func (r *reader) json(text *bufio.Reader) error {
	head, _ := text.Peek(headSize)
	if start := spread.FindSubmatch(head); start != nil {
		return r.jsonValues(text, start[1][0] == '[')
	}
	for ; ; r.at.Line++ {
		line, err := readLine(text)
		if err != nil && err != io.EOF {
			return err
		}
		if line = bytes.Trim(line, blank); len(line) > 0 && !r.emit(line) || err == io.EOF {
			return nil
		}
	}
}

// readLine gives a line in memory of its own. Unlike a bufio.Scanner, it keeps a failed read
// from passing as a last, short line.
func readLine(text *bufio.Reader) ([]byte, error) {
	var parts [][]byte
	for size := 0; size <= MaxRecord; {
		part, err := text.ReadSlice('\n')
		if err != bufio.ErrBufferFull {
			return bytes.Join(append(parts, part), nil), err
		}
		parts, size = append(parts, bytes.Clone(part)), size+len(part)
	}
	return nil, errTooLong
}

// jsonValues reads records that do not keep to a line each.
func (r *reader) jsonValues(text io.Reader, array bool) error {
	m := &meter{text: text}
	decoder := json.NewDecoder(m)
	var buffer bytes.Buffer
	ahead := func() []byte { // read, but not yet parsed
		buffer.Reset()
		buffer.ReadFrom(decoder.Buffered())
		return buffer.Bytes()
	}
	fail := func(err error) error {
		r.at.Line = 1 + m.lines - newlines(bytes.TrimLeft(ahead(), blank+","))
		return explainJSON(err)
	}
	if array {
		decoder.Token() // the bracket that the caller saw
	}
	for decoder.More() {
		var object json.RawMessage
		if err := decoder.Decode(&object); err != nil {
			return fail(err)
		}
		r.at.Line = 1 + m.lines - newlines(ahead()) - newlines(object)
		if m.taken = 0; !r.emit(object) {
			return nil
		}
	}
	if array {
		if _, err := decoder.Token(); err != nil {
			return fail(err)
		}
	}
	if _, err := decoder.Token(); err != io.EOF {
		return fail(cmp.Or(err, errors.New(`more follows the array: give one array of records, or one object such as {"text": "..."} a line`)))
	}
	return nil
}

func explainJSON(err error) error {
	var syntax *json.SyntaxError
	switch {
	case err == io.EOF || err == io.ErrUnexpectedEOF:
		return errors.New("the JSON ends too soon, as if the file were cut off: copy or download it again")
	case errors.As(err, &syntax):
		return fmt.Errorf("bad JSON in the record that starts here (%w): mend or remove it", err)
	}
	return err
}
