package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"

	"github.com/ndlora/ndl/device"
)

// Tensor is a named array of float32 values, which need not lie together in memory.
type Tensor struct {
	Name  string
	Shape []int
	Runs  [][]float32 // the values, in order
}

// Bytes is the room that the values take in a file.
func (t Tensor) Bytes() (n int64) {
	for _, run := range t.Runs {
		n += int64(4 * len(run))
	}
	return n
}

// Encode gives a file that holds the tensors, in order, and the metadata. It copies no values.
func Encode(tensors []Tensor, metadata map[string]string) io.Reader {
	fields := map[string]any{}
	if len(metadata) > 0 {
		fields[metadataKey] = metadata
	}
	var runs []io.Reader
	var end int64
	for _, t := range tensors {
		fields[t.Name] = Entry{DType: "F32", Shape: t.Shape, Offsets: [2]int64{end, end + t.Bytes()}}
		end += t.Bytes()
		for _, run := range t.Runs {
			runs = append(runs, bytes.NewReader(device.Raw(run)))
		}
	}
	header, _ := json.Marshal(fields) // strings and integers always encode
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...)
	header = append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return io.MultiReader(bytes.NewReader(header), io.MultiReader(runs...))
}
