package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"

	"github.com/ndlora/ndl/device"
)

// Tensor is a named array of float32 values.
type Tensor struct {
	Name   string
	Shape  []int
	Values []float32
}

// Marshal returns the bytes of a file that holds the tensors, in order, and the metadata.
func Marshal(tensors []Tensor, metadata map[string]string) []byte {
	fields := map[string]any{}
	if len(metadata) > 0 {
		fields[metadataKey] = metadata
	}
	var end int64
	for _, t := range tensors {
		start := end
		end += int64(4 * len(t.Values))
		fields[t.Name] = Entry{DType: "F32", Shape: t.Shape, Offsets: [2]int64{start, end}}
	}
	header, _ := json.Marshal(fields) // strings and integers always encode
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...)

	file := make([]byte, 0, 8+int64(len(header))+end)
	file = append(binary.LittleEndian.AppendUint64(file, uint64(len(header))), header...)
	for _, t := range tensors {
		file = append(file, device.Raw(t.Values)...)
	}
	return file
}
