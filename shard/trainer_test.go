package shard_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

// drawRun picks a model and settings, with dropout on.
func drawRun(t *testing.T, random *rand.Rand) (*model.Pretrained, *model.Adapter) {
	c := small([]string{"llama", "qwen2", "qwen3"}[random.IntN(3)])
	c.Tied = random.IntN(2) == 0
	targets := model.Targets[random.IntN(7)]
	for _, target := range model.Targets {
		if random.IntN(2) == 0 {
			targets += "," + target
		}
	}
	micro := 1 + random.IntN(3)
	s := settings(t, c, fmt.Sprintf(
		"streams=%d prefix=%d rank=%d targets=%s shared_lora=%v bt_layer=%d seq_len=%d micro_batch=%d batch=%d dropout=0.25 steps=4 precision=fp32",
		1+random.IntN(6), random.IntN(4), 1+random.IntN(5), targets, random.IntN(4) == 0, 1+random.IntN(3),
		8+random.IntN(12), micro, micro*(1+random.IntN(4))))
	return model.Random(c), stirred(c, s, random)
}

func TestLayoutAndRecomputationChangeOnlyRounding(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			p, a := drawRun(t, random)
			groups := 1 + random.IntN(a.Settings.Streams)
			layout := plan(t, a, groups*(1+random.IntN(3)), groups)
			for _, seats := range layout.Teams {
				for i := range seats {
					seats[i].Recompute = random.IntN(a.Config.Layers)
				}
			}
			one, many := newTeam(t, p, a, plan(t, a, 1, 0)), newTeam(t, p, a, layout)
			for step := 1; step <= 2; step++ {
				rows := ragged(a.Config, a.Settings, random)
				want, wantGradient := one.gradient(step, rows)
				got, gradient := many.gradient(step, rows)
				if apart := golden.Distance(gradient, wantGradient); !(apart < 1e-4) ||
					math.Abs(got.Loss-want.Loss) > 1e-5*want.Loss || math.Abs(got.Diversity-want.Diversity) > 1e-5 {
					t.Fatalf("step %d of %+v: gradients are %g apart, with %+v against %+v", step, a.Settings, apart, got, want)
				}
				one.apply()
				many.apply()
			}
		})
	}
}

// A step along the gradient must change the loss by the gradient's length. This covers
// what no golden case has: dropout, Qwen3, every bias, prompts and padding.
func TestGradientMatchesFiniteDifferences(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			p, a := drawRun(t, random)
			a.Settings.BTScale, a.Settings.BTLambda = "absolute", 0.1
			rows, tm := ragged(a.Config, a.Settings, random), newTeam(t, p, a, plan(t, a, 1, 0))
			at, gradient := tm.gradient(1, rows)
			loss := func(distance float64) float64 {
				state := model.NewState(a)
				state.Values = slices.Clone(a.Values)
				for i, g := range gradient {
					state.Values[i] += g * float32(distance/at.GradNorm)
				}
				must(t, tm.ranks[0].Restore(state))
				metrics, _ := tm.gradient(1, rows)
				return metrics.Loss
			}
			const h = 1e-3 // between float32's noise and the loss's curvature, each well under 1% here
			if slope := (loss(h) - loss(-h)) / (2 * h); !(math.Abs(slope-at.GradNorm) < 0.01*at.GradNorm) {
				t.Errorf("the loss climbs by %v, but the gradient's length is %v, for %+v", slope, at.GradNorm, a.Settings)
			}
		})
	}
}

func fourRanks(t *testing.T) (*team, *model.Adapter, []packed.Row) {
	random, c := rand.New(rand.NewPCG(1, 2)), small("qwen2")
	a := stirred(c, settings(t, c, "streams=3 seq_len=12 batch=6 micro_batch=2 steps=9 precision=fp32"), random)
	return newTeam(t, model.Random(c), a, plan(t, a, 4, 2)), a, ragged(c, a.Settings, random)
}

func TestDropoutDependsOnTheStepAndEvaluationHasNone(t *testing.T) {
	tm, a, rows := fourRanks(t)
	evaluate := func(rows []packed.Row) (m model.Metrics) {
		tm.each(0, rows, func(rank int, trainer *shard.Trainer, w shard.Work) {
			if got, err := trainer.Evaluate(t.Context(), w); err != nil {
				t.Error(err)
			} else if rank == 0 {
				m = got
			}
		})
		return m
	}
	first, _ := tm.gradient(1, rows)
	again, _ := tm.gradient(1, rows)
	state := model.NewState(a)
	state.Step = 1
	for _, trainer := range tm.ranks {
		must(t, trainer.Restore(state))
	}
	later, _ := tm.gradient(2, rows)
	if !reflect.DeepEqual(first, again) || first.CE == later.CE {
		t.Errorf("ce is %v, then %v on a second try, and %v at another step", first.CE, again.CE, later.CE)
	}

	a.Settings.Dropout = 0
	a.Settings.Batch = 2
	calm, _ := newTeam(t, model.Random(a.Config), a, plan(t, a, 1, 0)).gradient(1, rows[:2])
	got := evaluate(rows[:2]) // the second team has nothing to do
	if math.Abs(got.CE-calm.CE)+math.Abs(got.BT-calm.BT)+math.Abs(got.Diversity-calm.Diversity) > 1e-4 {
		t.Errorf("Evaluate gives %+v, and a step without dropout %+v", got, calm)
	}
}

func TestSeedCopiesTheWholeState(t *testing.T) {
	tm, a, rows := fourRanks(t)
	tm.gradient(1, rows)
	tm.apply()
	want := tm.state(2)
	for _, rank := range []int{0, 1, 3} {
		must(t, tm.ranks[rank].Restore(model.NewState(a)))
	}
	tm.each(0, nil, func(rank int, trainer *shard.Trainer, _ shard.Work) {
		if err := trainer.Seed(rank == 2); err != nil {
			t.Error(err)
		}
	})
	for rank := range tm.ranks {
		if !reflect.DeepEqual(tm.state(rank), want) {
			t.Errorf("rank %d does not have the source's state", rank)
		}
	}
}

func TestEveryRankLearnsWhoseGradientIsNotFinite(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 3)), small("llama")
	a := stirred(c, settings(t, c, "streams=2 seq_len=8 batch=3 micro_batch=1 bt_scale=absolute steps=2"), random)
	tm, rows := newTeam(t, model.Random(c), a, plan(t, a, 3, 1)), ragged(c, a.Settings, random)
	bad := model.NewState(model.NewAdapter(c, a.Settings))
	bad.Values[0] = float32(math.NaN())
	must(t, tm.ranks[1].Restore(bad))
	tm.each(1, rows, func(rank int, trainer *shard.Trainer, w shard.Work) {
		_, err := trainer.Gradient(t.Context(), w)
		if got, ok := errors.AsType[*shard.NotFinite](err); !ok || got.Step != 1 || !slices.Equal(got.Ranks, []int{1}) {
			t.Errorf("rank %d: %v, want step 1 and rank 1 named", rank, err)
		}
	})
	must(t, tm.ranks[1].Restore(model.NewState(a)))
	tm.gradient(1, rows)
}

func TestAnAbandonedStepLeavesNoTrace(t *testing.T) {
	_, a, rows := fourRanks(t)
	tm := newTeam(t, model.Random(a.Config), a, plan(t, a, 1, 0))
	want, _ := tm.gradient(1, rows)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := tm.ranks[0].Gradient(ctx, shard.Work{Step: 1, Rows: rows, Targets: 1}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	if got, _ := tm.gradient(1, rows); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
