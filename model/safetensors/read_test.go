package safetensors

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/device"
)

func parse(raw []byte) (*File, error) {
	f := new(File)
	return f, f.parse(bytes.NewReader(raw), int64(len(raw)))
}

func file(header string, data ...uint16) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), device.Raw(data))
}

func encoded(t Tensor) []byte {
	raw, _ := io.ReadAll(Encode([]Tensor{t}, map[string]string{"format": "pt"}))
	return raw
}

func TestEveryTypeReadsAsTheSameValues(t *testing.T) {
	for _, raw := range [][]byte{
		encoded(Tensor{"x", []int{2}, [][]float32{{1}, {-2.5}}}),
		file(`{"x": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}`, 0x3f80, 0xc020),
		file(`{"x": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}`, 0x3c00, 0xc100),
	} {
		f, err := parse(raw)
		if err != nil {
			t.Fatal(err)
		}
		narrow := make([]uint16, 2)
		for i := range narrow {
			f.Read(device.Raw(narrow[i:i+1]), device.BF16, "x", i)
		}
		if wide, err := f.Floats("x"); !slices.Equal(wide, []float32{1, -2.5}) || !slices.Equal(narrow, []uint16{0x3f80, 0xc020}) {
			t.Errorf("%s: got %v and %x, %v", f.Entries["x"].DType, wide, narrow, err)
		}
	}
}

var damaged = map[string][]byte{
	"inside its header": file(`{"x": 1}`)[:12],
	"git lfs pull":      []byte("version https://git-lfs.github.com/spec/v1\n"),
	"header is damaged": file(`{"x": `),
	`its type is "I8"`:  file(`{"x": {"dtype": "I8", "shape": [2], "data_offsets": [0, 2]}}`, 0),
	"does not fill":     file(`{"x": {"dtype": "F16", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}}`),
	"tensor x ends at":  file(`{"x": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}`, 0),
}

func TestDamageIsNamed(t *testing.T) {
	for want, raw := range damaged {
		if _, err := parse(raw); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzWhatOpensCanBeRead(f *testing.F) {
	f.Add(encoded(Tensor{"x", []int{1, 2}, [][]float32{{1, 2}}}))
	for _, raw := range damaged {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		file, err := parse(raw)
		if err != nil {
			return
		}
		for name := range file.Entries {
			if values, err := file.Floats(name); err != nil || len(values) > len(raw) {
				t.Errorf("%s: %d values from %d bytes, %v", name, len(values), len(raw), err)
			}
		}
	})
}
