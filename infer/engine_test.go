package infer

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
	"gonum.org/v1/gonum/floats"
)

var (
	roomy   = model.Capacity{Tokens: 1024, Asks: 128, Slots: 512, Positions: 128}
	cramped = model.Capacity{Tokens: 15, Asks: 3, Slots: 100, Positions: 64}
)

// tiny is the tiny model, with adapter 0 the base model and adapter 1 one of several streams.
func tiny(t *testing.T) (*model.Pretrained, []*model.Adapter) {
	base, err := model.Open(fixture.Path(t, "models/tiny-llama"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(base.Close)
	return base, []*model.Adapter{nil, golden.Open(t, "all-targets", device.F32).First(t)}
}

func startTiny(t *testing.T, offer device.Offer, room model.Capacity) *Engine {
	base, adapters := tiny(t)
	e, err := start(offer, base, adapters, device.F32, room)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func run(t *testing.T, e *Engine, r Request) *Result {
	result, err := e.Run(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func draw(random *rand.Rand, n int) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = random.Int32N(1000)
	}
	return ids
}

func idsOf(tokens []Token) (ids []int32) {
	for _, t := range tokens {
		ids = append(ids, t.ID)
	}
	return ids
}

func sameTokens(a, b []Token) bool {
	return slices.EqualFunc(a, b, func(a, b Token) bool {
		return a.ID == b.ID && a.Greedy == b.Greedy &&
			math.Abs(float64(a.LogProb-b.LogProb)) < 1e-4 && math.Abs(float64(a.Disagreement-b.Disagreement)) < 1e-5
	})
}

// Requests that queue for a small cache, share prefixes and are cut into chunks must give what
// one pass over each whole sequence gives.
func TestCachedAndBatchedEqualsOnePass(t *testing.T) {
	batched, whole := startTiny(t, cpu.Offer(), cramped), startTiny(t, cpu.Offer(), roomy)
	random := rand.New(rand.NewPCG(1, 2))
	lead := draw(random, 12)
	requests, results := make([]Request, 24), make([]*Result, 24)
	var all sync.WaitGroup
	for i := range requests {
		r := Request{
			Adapter: i % 2, Prompt: slices.Concat(lead[:6+random.IntN(7)], draw(random, random.IntN(9))),
			Keep: random.IntN(20), ScorePrompt: i%5 == 0, MaxTokens: random.IntN(6),
		}
		for range random.IntN(4) {
			ids := draw(random, 1+random.IntN(4))
			r.Choices = append(r.Choices, Choice{ids, random.IntN(len(ids))})
		}
		requests[i] = r
		all.Go(func() {
			var err error
			if results[i], err = batched.Run(t.Context(), r); err != nil {
				t.Error(err)
			}
		})
	}
	if all.Wait(); t.Failed() {
		return
	}
	cached := 0
	for i, r := range requests {
		got := results[i]
		check := func(what string, tokens []Token, more []int32, from int) {
			want := run(t, whole, Request{Adapter: r.Adapter, Prompt: slices.Concat(r.Prompt, more), ScorePrompt: true}).Prompt[from-1:]
			if !sameTokens(tokens, want) {
				t.Errorf("request %d, %s: got %v, want %v", i, what, tokens, want)
			}
		}
		check("reply", got.Reply, idsOf(got.Reply), len(r.Prompt))
		if len(got.Reply) != r.MaxTokens || slices.ContainsFunc(got.Reply, func(t Token) bool { return !t.Greedy }) {
			t.Errorf("request %d: %v is not %d greedy tokens", i, got.Reply, r.MaxTokens)
		}
		for k, c := range r.Choices {
			check("choice", got.Choices[k], c.IDs, len(r.Prompt)+c.Given)
		}
		if r.ScorePrompt {
			check("prompt", got.Prompt, nil, 1)
		}
		cached += got.Cached
	}
	if cached == 0 {
		t.Error("no request shared a prefix")
	}
}

func TestSamplerTopAndStop(t *testing.T) {
	e := startTiny(t, cpu.Offer(), roomy)
	var emitted []Token
	var seen [][]float64
	got := run(t, e, Request{
		Adapter: 1, Prompt: []int32{5, 6, 7}, ScorePrompt: true, MaxTokens: 9, Top: 3,
		Sample: func(logits []float32) int32 {
			wide := make([]float64, len(logits))
			for i, l := range logits {
				wide[i] = float64(l)
			}
			clear(logits)
			seen = append(seen, wide)
			return int32(100 + len(seen))
		},
		Stop: func(id int32) bool { return id == 103 },
		Emit: func(t Token) { emitted = append(emitted, t) },
	})
	if want := []int32{6, 7, 101, 102, 103}; !got.Stopped || !slices.Equal(idsOf(emitted), want) || len(emitted[0].Top) != 3 {
		t.Fatalf("emitted %v, stopped %v; want %v", emitted, got.Stopped, want)
	}
	for i, token := range got.Reply {
		falling := slices.Sorted(slices.Values(seen[i]))
		slices.Reverse(falling)
		for k, c := range append(token.Top, token.Candidate) {
			if want := seen[i][c.ID] - floats.LogSumExp(seen[i]); math.Abs(float64(c.LogProb)-want) > 1e-4 || k < 3 && seen[i][c.ID] != falling[k] {
				t.Errorf("token %d, candidate %d is %v, and its log-probability %v", i, k, c, want)
			}
		}
	}
}

func TestDisagreementFollowsTheStatesAndCorruption(t *testing.T) {
	e := startTiny(t, cpu.Offer(), cramped)
	base, adapters := tiny(t)
	hidden, streams := base.Config.Hidden, adapters[1].Settings.Streams
	var states []float64
	got := run(t, e, Request{
		Adapter: 1, Prompt: []int32{1, 2, 3, 4, 5, 6, 7, 8}, MaxTokens: 3, StatesFrom: 7,
		States: func(more []float32) {
			for _, x := range more {
				states = append(states, float64(x))
			}
		},
		Corrupt: func(position int) (int, int, bool) { return 0, 1, position == 8 },
	})
	if len(states) != 3*streams*hidden {
		t.Fatalf("%d values are not the states of 3 tokens", len(states))
	}
	for i, token := range got.Reply {
		state := func(s int) []float64 { return states[(i*streams+s)*hidden:][:hidden] }
		sum := 0.0
		for a := range streams {
			for b := range a {
				sum += math.Pow(floats.Dot(state(a), state(b))/floats.Norm(state(a), 2)/floats.Norm(state(b), 2), 2)
			}
		}
		if want := 1 - math.Sqrt(sum/float64(adapters[1].Settings.Pairs())); math.Abs(float64(token.Disagreement)-want) > 1e-5 {
			t.Errorf("token %d: disagreement %v, want %v", i, token.Disagreement, want)
		}
		if replaced := slices.Equal(state(0), state(1)); replaced != (i == 1) {
			t.Errorf("token %d: replaced is %v", i, replaced)
		}
	}
}

func TestAnEndedContextFreesItsPlace(t *testing.T) {
	e := startTiny(t, cpu.Offer(), cramped)
	ctx, cancel := context.WithCancel(t.Context())
	generated := 0
	hog := Request{Prompt: []int32{1, 2}, MaxTokens: 63, Stop: func(int32) bool { generated++; cancel(); return false }}
	if _, err := e.Run(ctx, hog); !errors.Is(err, context.Canceled) || generated != 1 {
		t.Fatalf("%v after %d tokens", err, generated)
	}
	hog.Stop = nil // it fits only if the first has left
	if got := run(t, e, hog); len(got.Reply) != 63 || got.Stopped {
		t.Errorf("%d tokens, stopped %v", len(got.Reply), got.Stopped)
	}
}

func TestBadRequests(t *testing.T) {
	e := startTiny(t, cpu.Offer(), cramped)
	one, long := []int32{1}, Choice{IDs: make([]int32, 60)}
	for name, r := range map[string]Request{
		"empty":            {},
		"unknown token":    {Prompt: []int32{1000}},
		"negative token":   {Prompt: one, Choices: []Choice{{IDs: []int32{-1}}}},
		"no adapter":       {Prompt: one, Adapter: 2},
		"long prompt":      {Prompt: make([]int32, 65)},
		"long reply":       {Prompt: one, MaxTokens: math.MaxInt},
		"nothing to score": {Prompt: one, Choices: []Choice{{IDs: one, Given: 1}}},
		"beyond the cache": {Prompt: one, Choices: []Choice{long, long}},
		"wild sampler":     {Prompt: one, MaxTokens: 1, Sample: func([]float32) int32 { return 1000 }},
	} {
		if _, err := e.Run(t.Context(), r); !errors.Is(err, ErrRequest) {
			t.Errorf("%s: %v", name, err)
		}
	}
	e.Close()
	if _, err := e.Run(t.Context(), Request{Prompt: one}); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// failing is a device that breaks once it has been given tokens.
type failing struct {
	device.Device
	err error
}

var errBroken = errors.New("broken")

func (f *failing) Arrange(pieces []device.Piece) device.Tokens {
	f.err = errBroken
	return f.Device.Arrange(pieces)
}

func (f *failing) Sync() error { return f.err }

func TestADeviceFailureStopsTheEngine(t *testing.T) {
	offer := cpu.Offer()
	offer.Open = func(precision device.Type) (device.Device, error) {
		d, err := cpu.Open(precision)
		return &failing{Device: d}, err
	}
	e := startTiny(t, offer, roomy)
	_, err := e.Run(t.Context(), Request{Prompt: []int32{1}, MaxTokens: 5})
	if <-e.Done(); !errors.Is(err, errBroken) || !errors.Is(e.Err(), errBroken) {
		t.Errorf("the request got %v, and the engine says %v", err, e.Err())
	}
}

func TestPlanStaysWithinMemory(t *testing.T) {
	base, adapters := tiny(t)
	on := device.Info{Backend: "cpu", Memory: 50 << 20}
	room, err := plan(on, base.Config, adapters, Options{})
	used := 4 * base.Config.Parameters()
	for _, adapter := range adapters {
		used += model.DecoderBytes(base.Config, model.SettingsOf(adapter), device.F32, share(room, model.SettingsOf(adapter)))
	}
	if err != nil || used > int(on.Memory) || room.Positions != room.Slots || room.Positions >= base.Config.MaxPositions {
		t.Errorf("%+v takes %d bytes: %v", room, used, err)
	}
	if _, err := plan(on, base.Config, adapters, Options{Window: base.Config.MaxPositions}); !errors.Is(err, ErrNoRoom) {
		t.Errorf("a window that was asked for and does not fit: %v", err)
	}
}

func TestPlanHoldsNoMoreThanRequestsWill(t *testing.T) {
	base, adapters := tiny(t)
	on := device.Info{Backend: "cpu", Memory: 1 << 30}
	for held, want := range map[int][2]int{30: {30, 30}, 100: {100, 64}} {
		if room, err := plan(on, base.Config, adapters, Options{Window: 64, Held: held}); err != nil || [2]int{room.Slots, room.Positions} != want {
			t.Errorf("for %d tokens: %+v, %v", held, room, err)
		}
	}
}

func TestReadEnds(t *testing.T) {
	for config, want := range map[string][]int32{`{"eos_token_id": [7, 8]}`: {2, 7, 8}, `{"eos_token_id": 7}`: {2, 7}, `{"eos_token_id": null}`: {2}, `{"eos`: nil} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(config), 0o644); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadEnds(dir, 2); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %v and %v", config, got, err)
		}
	}
}
