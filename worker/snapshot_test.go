package worker

import (
	"bytes"
	"io"
	"testing"

	"github.com/ndlora/ndl/model"
)

func TestASnapshotIsOnOfferUntilItsMemoryIsReused(t *testing.T) {
	var s snapshot
	state := model.State{Step: 1, Values: []float32{1}, M: []float32{2}, V: []float32{3}}
	size := s.set(state)
	fetch := func() []byte {
		got, _ := io.ReadAll(io.NewSectionReader(&s, 0, size))
		return got
	}
	want, _ := io.ReadAll(state.File())
	if got := fetch(); !bytes.Equal(got, want) {
		t.Errorf("the snapshot is %x, want %x", got, want)
	}
	if room := s.room(); len(room.Values) == 0 || &room.Values[0] != &state.Values[0] {
		t.Error("the next snapshot does not get the last one's memory")
	}
	if got := fetch(); len(got) > 0 {
		t.Errorf("%x can be fetched while it is overwritten", got)
	}
	if again := s.room(); again.Values != nil {
		t.Error("two snapshots get the same memory")
	}
}
