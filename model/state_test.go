package model_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"
	"testing/iotest"

	"github.com/ndlora/ndl/model"
)

func stored(s model.State) []byte {
	file, _ := io.ReadAll(s.File())
	return file
}

func readState(file []byte, size int) (model.State, error) {
	vectors := [][]float32{make([]float32, size), make([]float32, size), make([]float32, size)}
	s, err := model.ReadState(bytes.NewReader(file), size, func(vector, first int, piece []float32) { copy(vectors[vector][first:], piece) })
	s.Values, s.M, s.V = vectors[0], vectors[1], vectors[2]
	return s, err
}

var smallState = model.State{Step: 7, BTWeight: 0.25, Values: []float32{1, 2}, M: []float32{3, 4}, V: []float32{5, 6}}

func TestAStateKeepsItsFormat(t *testing.T) {
	want, err := hex.DecodeString("6e646c737461746501000000feffffff0000803e07000000000000000200000000000000" +
		"0000803f0000004000004040000080400000a0400000c040e1923d4d")
	must(t, err)
	must(t, iotest.TestReader(smallState.File(), want))
	if got, err := readState(want, 2); err != nil || !reflect.DeepEqual(got, smallState) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestALongStateComesBackWhole(t *testing.T) {
	const size = 300_001
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() []float32 {
		values := make([]float32, size)
		for i := range values {
			values[i] = random.Float32()
		}
		return values
	}
	for vectors, want := range map[int64]model.State{
		1: model.NewState(&model.Adapter{Values: draw()}),
		3: {Step: 1, Values: draw(), M: draw(), V: draw()},
	} {
		if got, err := readState(stored(want), size); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("the state of step %d has changed: %v", want.Step, err)
		}
		if got := want.File().Size() / (4 * size); got != vectors {
			t.Errorf("the file of step %d holds %d vectors, want %d", want.Step, got, vectors)
		}
	}
}

func TestAnyDamageToAStateIsFound(t *testing.T) {
	file := stored(smallState)
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 4
		for _, damaged := range [][]byte{flipped, file[:i]} {
			if _, err := readState(damaged, 2); err == nil || errors.Is(err, model.ErrNewerState) {
				t.Errorf("damage at byte %d: got %v", i, err)
			}
		}
	}
}

func FuzzReadState(f *testing.F) {
	f.Add(stored(smallState))
	f.Fuzz(func(t *testing.T, file []byte) {
		if s, err := readState(file, 2); err == nil && !bytes.HasPrefix(file, stored(s)) {
			t.Errorf("%x was read as %+v", file, s)
		}
	})
}
