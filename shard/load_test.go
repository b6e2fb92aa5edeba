package shard_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/ndlora/ndl/model"
)

func TestLoadReplacesTheWholeState(t *testing.T) {
	c, random := small("llama"), rand.New(rand.NewPCG(1, 2))
	s := settings(t, c, "rank=256 seq_len=16") // more than one piece
	a := stirred(c, s, random)
	tm := newTeam(t, model.Random(c), a, plan(t, a, 1, 0))
	later := model.State{Step: 3, BTWeight: 2, Values: stirred(c, s, random).Values, M: stirred(c, s, random).Values, V: a.Values}
	for _, want := range []model.State{later, model.NewState(a)} {
		must(t, tm.ranks[0].Load(want.File()))
		if !reflect.DeepEqual(tm.state(0), want) {
			t.Errorf("the trainer does not hold the state of step %d", want.Step)
		}
	}
}
