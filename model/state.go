package model

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/ndlora/ndl/device"
)

// State is all that a run needs to go on from the end of a step.
type State struct {
	Step     int     // how many steps are applied
	BTWeight float32 // set by the first step
	Values   []float32
	M, V     []float32 // AdamW's moments
}

// NewState is the state before the first step.
func NewState(a *Adapter) State {
	return State{Values: a.Values, M: make([]float32, len(a.Values)), V: make([]float32, len(a.Values))}
}

const stateVersion = 1

var stateMagic = [8]byte([]byte("ndlstate"))

// stateHeader is followed by the vectors and by a CRC-32C of everything before it.
type stateHeader struct {
	Magic      [8]byte
	Version    uint32
	Inverse    uint32 // ^Version, so that damage is not taken for a later format
	BTWeight   float32
	Step, Size uint64
}

// vectors is how many follow the header. Before the first step the moments are zero, and are left out.
func (h stateHeader) vectors() int {
	if h.Step == 0 {
		return 1
	}
	return 3
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrNewerState is wrapped by ReadState when the bytes are of a later format, not damaged.
var ErrNewerState = errors.New("it was written by a newer ndl: upgrade ndl")

// File gives the bytes that store the state, with a format version and a checksum. It shares the state's memory.
func (s State) File() *io.SectionReader {
	header := stateHeader{stateMagic, stateVersion, ^uint32(stateVersion), s.BTWeight, uint64(s.Step), uint64(len(s.Values))}
	head, _ := binary.Append(nil, binary.LittleEndian, header) // its size is fixed
	file := joined{head, device.Raw(s.Values), device.Raw(s.M), device.Raw(s.V)}[:1+header.vectors()]
	sum, size := uint32(0), crc32.Size
	for _, part := range file {
		sum, size = crc32.Update(sum, castagnoli, part), size+len(part)
	}
	return io.NewSectionReader(append(file, binary.LittleEndian.AppendUint32(nil, sum)), 0, int64(size))
}

// joined reads its parts as one file.
type joined [][]byte

func (j joined) ReadAt(p []byte, offset int64) (n int, err error) {
	for _, part := range j {
		skip := min(offset, int64(len(part)))
		n, offset = n+copy(p[n:], part[skip:]), offset-skip
	}
	if n < len(p) {
		err = io.EOF
	}
	return n, err
}

// pieceValues is how much of a long vector is read at a time: it stays in a core's cache.
const pieceValues = 128 << 10

// ReadState reads a File of a run whose FlatSize is size, and returns the state without its
// vectors. Those go to take, numbered in the order of State, a piece at a time and before they
// are checked. take gets nothing of moments that are left out, and must not keep a piece.
func ReadState(r io.Reader, size int, take func(vector, first int, piece []float32)) (State, error) {
	sum := crc32.New(castagnoli)
	summed := io.TeeReader(r, sum)
	var header stateHeader
	switch err := binary.Read(summed, binary.LittleEndian, &header); {
	case err != nil:
		return State{}, fmt.Errorf("it is cut off in its header: %w", err)
	case header.Magic != stateMagic || header.Inverse != ^header.Version:
		return State{}, errors.New("its header is not that of a training state")
	case header.Version > stateVersion:
		return State{}, fmt.Errorf("format version %d: %w", header.Version, ErrNewerState)
	case header.Size != uint64(size):
		return State{}, fmt.Errorf("it holds %d values, but this run has %d", header.Size, size)
	}
	buffer := make([]float32, min(size, pieceValues))
	for vector := range header.vectors() {
		for first := 0; first < size; first += pieceValues {
			piece := buffer[:min(pieceValues, size-first)]
			if _, err := io.ReadFull(summed, device.Raw(piece)); err != nil {
				return State{}, fmt.Errorf("it is cut off: %w", err)
			}
			take(vector, first, piece)
		}
	}
	var stored uint32
	if err := binary.Read(r, binary.LittleEndian, &stored); err != nil {
		return State{}, fmt.Errorf("it is cut off before its checksum: %w", err)
	}
	if stored != sum.Sum32() {
		return State{}, errors.New("its checksum does not match its contents")
	}
	return State{Step: int(header.Step), BTWeight: header.BTWeight}, nil
}
