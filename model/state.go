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

// stateHeader is followed by the three vectors and by a CRC-32C of everything before it.
type stateHeader struct {
	Magic      [8]byte
	Version    uint32
	Inverse    uint32 // ^Version, so that damage is not taken for a later format
	BTWeight   float32
	Step, Size uint64
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrNewerState is wrapped by ReadState when the bytes are of a later format, not damaged.
var ErrNewerState = errors.New("it was written by a newer ndl: upgrade ndl")

// Write stores the state with a format version and a checksum.
func (s State) Write(w io.Writer) error {
	sum := crc32.New(castagnoli)
	summed := io.MultiWriter(w, sum)
	header := stateHeader{stateMagic, stateVersion, ^uint32(stateVersion), s.BTWeight, uint64(s.Step), uint64(len(s.Values))}
	if err := binary.Write(summed, binary.LittleEndian, header); err != nil {
		return err
	}
	for _, vector := range [][]float32{s.Values, s.M, s.V} {
		if _, err := summed.Write(device.Raw(vector)); err != nil {
			return err
		}
	}
	return binary.Write(w, binary.LittleEndian, sum.Sum32())
}

// ReadState reads what Write wrote. size is the run's FlatSize.
func ReadState(r io.Reader, size int) (State, error) {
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
	s := State{Step: int(header.Step), BTWeight: header.BTWeight}
	for _, vector := range []*[]float32{&s.Values, &s.M, &s.V} {
		*vector = make([]float32, size)
		if _, err := io.ReadFull(summed, device.Raw(*vector)); err != nil {
			return State{}, fmt.Errorf("it is cut off: %w", err)
		}
	}
	var stored uint32
	if err := binary.Read(r, binary.LittleEndian, &stored); err != nil {
		return State{}, fmt.Errorf("it is cut off before its checksum: %w", err)
	}
	if stored != sum.Sum32() {
		return State{}, errors.New("its checksum does not match its contents")
	}
	return s, nil
}
