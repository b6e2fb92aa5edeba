package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEncoding is the complaint about bytes that are not text.
var ErrEncoding = errors.New("the text is not UTF-8: save the file as UTF-8, or as UTF-16 with a byte order mark")

// headSize is how much of a text is looked at to tell how it is laid out.
const headSize = 64 << 10

type compression struct {
	endings []string
	magic   string
	open    func(io.Reader) (io.Reader, error)
}

var compressions = []compression{
	{[]string{".gz"}, "\x1f\x8b", func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }},
	// With a concurrency of 1 the decoder starts no goroutine, and so needs no closing.
	{[]string{".zst", ".zstd"}, "\x28\xb5\x2f\xfd", func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) }},
}

func compressionOf(name string) *compression {
	for i, c := range compressions {
		if slices.Contains(c.endings, strings.ToLower(filepath.Ext(name))) {
			return &compressions[i]
		}
	}
	return nil
}

// Text decompresses a file and gives it as UTF-8, unchecked, with lines that end in "\n".
func Text(name string, file io.Reader) (*bufio.Reader, error) {
	raw := &counter{Reader: file}
	plain, err := decompress(name, bufio.NewReaderSize(raw, headSize))
	if err != nil {
		return nil, raw.blame(err)
	}
	decoded := transform.NewReader(readerFunc(func(p []byte) (int, error) {
		n, err := plain.Read(p)
		return n, raw.blame(err)
	}), unicode.BOMOverride(transform.Nop))

	text := bufio.NewReaderSize(decoded, headSize)
	head, _ := text.Peek(headSize) // an error comes again when it is reached
	if bytes.IndexByte(head[:min(len(head), 16)], 0) >= 0 {
		return nil, ErrEncoding
	}
	firstLine, _, _ := bytes.Cut(head, []byte("\n"))
	endings := lineEndings{bareCR: bytes.ContainsRune(bytes.TrimSuffix(firstLine, []byte("\r")), '\r')}
	return bufio.NewReaderSize(transform.NewReader(text, endings), headSize), nil
}

func decompress(name string, file *bufio.Reader) (io.Reader, error) {
	magic, err := file.Peek(4)
	for _, c := range compressions {
		if strings.HasPrefix(string(magic), c.magic) {
			return c.open(file)
		}
	}
	c := compressionOf(name)
	switch {
	case err != nil && err != io.EOF:
		return nil, err
	case c == nil:
		return file, nil
	case err == io.EOF:
		return nil, io.ErrUnexpectedEOF
	}
	return c.open(file)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// counter knows how far a file has been read, and whether reading it failed.
type counter struct {
	io.Reader
	offset int64
	err    error
}

func (c *counter) Read(p []byte) (n int, err error) {
	if c.err == nil {
		n, c.err = c.Reader.Read(p)
		c.offset += int64(n)
	}
	return n, c.err
}

// blame tells a fault of the content from one of the disk or network.
func (c *counter) blame(err error) error {
	switch {
	case err == nil || err == io.EOF:
		return err
	case c.err != nil && c.err != io.EOF:
		return fmt.Errorf("reading at byte offset %d: %w", c.offset, c.err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the file is cut off at byte offset %d: copy or download it again", c.offset)
	}
	return fmt.Errorf("the file is damaged before byte offset %d (%w): copy or download it again", c.offset, err)
}

// lineEndings turns "\r\n" into "\n", and also a bare "\r" in a file whose first line ends so.
type lineEndings struct {
	transform.NopResetter
	bareCR bool
}

func (l lineEndings) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		rest := src[read:]
		if line, _, _ := bytes.Cut(rest, []byte("\r")); len(line) > 0 {
			n := copy(dst[written:], line)
			written, read = written+n, read+n
			continue
		}
		if len(rest) == 1 && !atEOF {
			return written, read, transform.ErrShortSrc
		}
		read++
		if !bytes.HasPrefix(rest, []byte("\r\n")) {
			if dst[written] = '\r'; l.bareCR {
				dst[written] = '\n'
			}
			written++
		}
	}
	return written, read, nil
}

// meter counts the lines that a parser takes, and stops it from taking too much for one record.
type meter struct {
	text  io.Reader
	lines int
	taken int // since the last record
}

func (m *meter) Read(p []byte) (int, error) {
	if m.taken > MaxRecord {
		return 0, errTooLong
	}
	n, err := m.text.Read(p[:min(len(p), 4096)]) // little is read ahead of the record
	m.taken += n
	m.lines += newlines(p[:n])
	return n, err
}

func newlines(text []byte) int { return bytes.Count(text, []byte("\n")) }
