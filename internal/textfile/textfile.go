// Package textfile reads the small files that people edit by hand.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most that Read accepts, in bytes.
const MaxSize = 16 << 20

// Read returns a file as UTF-8, following its byte order mark if it has one.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), MaxSize+1))
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s is over 16 MiB: check that it is the right file", path)
	}
	return text, err
}
