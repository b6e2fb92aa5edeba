// Package safetensors reads and writes Hugging Face's tensor files: eight bytes of
// header length, a JSON header, and the tensors' bytes. It imports only device.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ndlora/ndl/device"
	"github.com/x448/float16"
)

// MaxHeader is the largest header that Open reads, in bytes.
const MaxHeader = 16 << 20

const metadataKey = "__metadata__"

// elementSize lists the types that can be read.
var elementSize = map[string]int64{"F32": 4, "BF16": 2, "F16": 2}

// Entry describes one tensor of a file.
type Entry struct {
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

// File is an open file whose header has been checked. Many goroutines may read it.
type File struct {
	Path     string
	Entries  map[string]Entry
	Metadata map[string]string

	file *os.File
	data *io.SectionReader
}

// Open reads and checks a file's header.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, file: file}
	info, err := file.Stat()
	if err == nil {
		err = f.parse(file, info.Size())
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func (f *File) parse(r io.ReaderAt, size int64) error {
	var length uint64
	if binary.Read(io.NewSectionReader(r, 0, size), binary.LittleEndian, &length) != nil {
		return fmt.Errorf("cut off at byte %d, inside its header: copy or download it again", size)
	}
	if length > MaxHeader {
		return errors.New("not a safetensors file, or its header is over 16 MiB: if it is a Git LFS pointer, run git lfs pull")
	}
	header := make([]byte, length)
	if n, _ := r.ReadAt(header, 8); n < len(header) {
		return fmt.Errorf("cut off at byte %d, inside its header: copy or download it again", size)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(header, &fields); err != nil {
		return fmt.Errorf("its header is damaged (%w): copy or download it again", err)
	}
	start := 8 + int64(length)
	f.data = io.NewSectionReader(r, start, size-start)
	f.Entries = make(map[string]Entry, len(fields))
	for name, field := range fields {
		if err := f.add(name, field); err != nil {
			return fmt.Errorf("tensor %s: %w", name, err)
		}
		if end := start + f.Entries[name].Offsets[1]; end > size || end < start {
			return fmt.Errorf("cut off at byte %d, but tensor %s ends at byte %d: copy or download it again", size, name, end)
		}
	}
	return nil
}

func (f *File) add(name string, field json.RawMessage) error {
	if name == metadataKey {
		return json.Unmarshal(field, &f.Metadata)
	}
	var e Entry
	if err := json.Unmarshal(field, &e); err != nil {
		return err
	}
	if elementSize[e.DType] == 0 {
		return fmt.Errorf("its type is %q: use a file of BF16, F16 or F32 values", e.DType)
	}
	bytes := float64(elementSize[e.DType]) // a float cannot overflow into a match
	for _, n := range e.Shape {
		bytes *= float64(max(n, 0))
	}
	if e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] || bytes != float64(e.Offsets[1]-e.Offsets[0]) {
		return fmt.Errorf("shape %v does not fill bytes %d to %d: copy or download the file again", e.Shape, e.Offsets[0], e.Offsets[1])
	}
	f.Entries[name] = e
	return nil
}

// Read fills dst with a tensor's values from the first on, as elements of type t. The tensor must have so many.
func (f *File) Read(dst []byte, t device.Type, name string, first int) error {
	e, ok := f.Entries[name]
	if !ok {
		return fmt.Errorf("%s has no tensor %s", f.Path, name)
	}
	same := e.DType == "F32" && t == device.F32 || e.DType == "BF16" && t == device.BF16
	raw := dst
	if !same {
		raw = make([]byte, int64(len(dst)/t.Size())*elementSize[e.DType])
	}
	if n, err := f.data.ReadAt(raw, e.Offsets[0]+int64(first)*elementSize[e.DType]); n < len(raw) {
		return fmt.Errorf("%s: reading tensor %s: %w", f.Path, name, err)
	}
	if !same {
		copy(dst, device.Encode(t, widen(e.DType, raw)))
	}
	return nil
}

// Floats returns a tensor's values.
func (f *File) Floats(name string) ([]float32, error) {
	e := f.Entries[name]
	values := make([]float32, (e.Offsets[1]-e.Offsets[0])/max(elementSize[e.DType], 1))
	return values, f.Read(device.Raw(values), device.F32, name, 0)
}

func widen(dtype string, raw []byte) []float32 {
	switch dtype {
	case "F32":
		return device.Decode(device.F32, raw)
	case "BF16":
		return device.Decode(device.BF16, raw)
	}
	values := make([]float32, len(raw)/2)
	for i, bits := range device.Values[uint16](raw) {
		values[i] = float16.Frombits(bits).Float32()
	}
	return values
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }
