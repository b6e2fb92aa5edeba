package worker

import (
	"io"
	"sync/atomic"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
)

// snapshot is the state that the coordinator has asked for, until it has fetched it.
type snapshot struct {
	file atomic.Pointer[io.SectionReader]
}

// set returns the size of the file.
func (s *snapshot) set(state model.State) int64 {
	file := state.File()
	s.file.Store(file)
	return file.Size()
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
