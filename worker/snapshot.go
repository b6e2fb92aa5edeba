package worker

import (
	"io"
	"sync"

	"github.com/ndlora/ndl/model"
)

// snapshot is the state that the coordinator last asked for. Its memory
// serves the next one: faulting in as much again would hold up a step for longer than the copy does.
type snapshot struct {
	mu    sync.Mutex
	state model.State
	file  *io.SectionReader // of the state, or nil
}

// room withdraws the last state, and returns it to be overwritten.
func (s *snapshot) room() (last model.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, s.state, s.file = s.state, model.State{}, nil
	return last
}

// set returns the size of the file.
func (s *snapshot) set(state model.State) int64 {
	file := state.File()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.file = state, file
	return file.Size()
}

func (s *snapshot) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return 0, io.EOF
	}
	return s.file.ReadAt(p, offset)
}
