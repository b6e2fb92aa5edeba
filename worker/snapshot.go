package worker

import (
	"bytes"
	"io"
	"sync/atomic"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
)

// snapshot is the state that the coordinator has asked for, until it has fetched it.
type snapshot struct{ file atomic.Pointer[bytes.Reader] }

// set returns the size of the file.
func (s *snapshot) set(state model.State) int64 {
	data := cluster.StateBuffer(len(state.Values))
	state.Write(data) // a buffer takes all
	s.file.Store(bytes.NewReader(data.Bytes()))
	return int64(data.Len())
}

func (s *snapshot) ReadAt(p []byte, offset int64) (int, error) {
	file := s.file.Load()
	if file == nil {
		return 0, io.EOF
	}
	n, err := file.ReadAt(p, offset)
	if offset+int64(n) == file.Size() && s.file.CompareAndSwap(file, nil) {
		cluster.ReleaseCopies()
	}
	return n, err
}
