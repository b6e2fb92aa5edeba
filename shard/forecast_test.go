package shard_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

// The ledger's few hundred bytes are in no plan.
const ledgerBytes = 1000

// metered takes a step of full rows on two teams of three, with unequal shares of streams, tokens and micro-batches.
func metered(t *testing.T, more string) (*team, *model.Adapter) {
	random, c := rand.New(rand.NewPCG(1, 4)), small("llama")
	c.Layers = 8
	a := stirred(c, settings(t, c, "streams=5 seq_len=50 batch=6 micro_batch=2 bt_scale=absolute steps=1 "+more), random)
	tm := newTeam(t, model.Random(c), a, plan(t, a, 6, 3))
	rows := make([]packed.Row, a.Settings.Batch)
	for i := range rows {
		for range a.Settings.SeqLen + 1 {
			rows[i] = append(rows[i], packed.Token(random.IntN(c.Vocab)))
		}
	}
	tm.gradient(1, rows)
	return tm, a
}

func TestPlanPredictsTraffic(t *testing.T) {
	for _, more := range []string{"", "bt_lambda=0"} {
		tm, _ := metered(t, more)
		for rank, m := range tm.meters {
			if want := tm.layout.Seat(rank).Traffic; math.Abs(float64(m.sent-want)) > ledgerBytes {
				t.Errorf("with %q, rank %d sent %d bytes, and the plan says %d", more, rank, m.sent, want)
			}
		}
	}
}

func TestOnlyTheFirstBlocksGradientTravelsWithNoWorkBesideIt(t *testing.T) {
	tm, a := metered(t, "")
	first := model.Stretches(a.Config, a.Settings, []int{1, 0})[1]
	want := 2 * 4 * float64(first.Len) * 5 / 6
	for rank, m := range tm.meters {
		if bare := m.sent - m.covered; math.Abs(float64(bare)-want) > ledgerBytes {
			t.Errorf("rank %d sent %d of its %d bytes with no work beside them, want %.0f", rank, bare, m.sent, want)
		}
	}
}

func TestForecast(t *testing.T) {
	c := paperModel(t)
	const tokens, instant = 64 * 1024, math.MaxFloat64
	first := model.Stretches(c, settings(t, c, ""), []int{1, 0})[1]
	for _, test := range []struct {
		name    string
		members []shard.Member
		pace    shard.Pace
		want    func(l shard.Layout) float64
	}{
		{
			"links that take no time leave the work", nodes(80e9, 8, 8), shard.Pace{Blocks: 9e-6, Head: 1e-6, Barlow: 1e-7, Link: instant, Network: instant},
			func(shard.Layout) float64 { return tokens * 10.1e-6 / 16 },
		},
		{
			"work that takes no time leaves the traffic", nodes(80e9, 8), shard.Pace{Link: 1e9},
			func(l shard.Layout) float64 { return float64(l.Seat(0).Traffic) / 1e9 },
		},
		{
			"ample work covers all but the first block's gradient", nodes(80e9, 8, 8), shard.Pace{Blocks: 9e-6, Head: 1e-6, Barlow: 1e-7, Link: 450e9, Network: 50e9},
			func(shard.Layout) float64 { return tokens*10.1e-6/16 + 2*4*float64(first.Len)*15/16/50e9 },
		},
		{
			"a recomputed block runs forward twice", nodes(8e9, 1), shard.Pace{Blocks: 1e-5, Link: 1},
			func(l shard.Layout) float64 { return tokens * 1e-5 * (1 + float64(l.Seat(0).Recompute)/48) },
		},
	} {
		s := settings(t, c, "")
		layout, err := shard.Plan(c, s, test.members, 0)
		must(t, err)
		if got, want := shard.Forecast(c, s, layout, test.members, test.pace), test.want(layout); !(math.Abs(got-want) < 1e-6*want) {
			t.Errorf("%s: got %v s, want %v", test.name, got, want)
		}
	}
}
