//go:build cuda

package nccl_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/nccl"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

// run is two teams of two GPUs, which share three streams and three micro-batches unequally.
type run struct {
	adapter *model.Adapter
	layout  shard.Layout
	rows    []packed.Row
}

func newRun(t *testing.T) run {
	c := model.Config{
		Type: "llama", Layers: 5, Hidden: 16, Inner: 16, Heads: 1, KVHeads: 1, HeadDim: 16, Vocab: 32, MaxPositions: 16,
		Eps: 1e-6, Rope: model.Rope{Type: "default", Theta: 100},
	}
	s, err := model.Resolve(c, []model.Choice{
		{Key: "streams", Value: "3"}, {Key: "prefix", Value: "2"}, {Key: "seq_len", Value: "9"},
		{Key: "batch", Value: "3"}, {Key: "micro_batch", Value: "1"}, {Key: "bt_scale", Value: "absolute"}, {Key: "steps", Value: "2"},
	})
	if err != nil {
		t.Fatal(err)
	}
	r, random := run{adapter: model.NewAdapter(c, s), rows: make([]packed.Row, s.Batch)}, rand.New(rand.NewPCG(1, 2))
	if r.layout, err = shard.Plan(c, s, slices.Repeat([]shard.Member{{Memory: math.MaxInt64}}, 4), 2); err != nil {
		t.Fatal(err)
	}
	r.layout.Teams[0][1].Recompute = 2
	for i := range r.adapter.Values {
		r.adapter.Values[i] += 0.05 * float32(random.NormFloat64())
	}
	for i := range r.rows {
		for range s.SeqLen + 1 {
			r.rows[i] = append(r.rows[i], packed.Token(random.IntN(c.Vocab)))
		}
	}
	return r
}

// each seats a trainer on every GPU, as wrap presents it, and calls body with its part of the first step.
func (r run) each(ctx context.Context, t *testing.T, wrap func(rank) device.Device, body func(rank, *shard.Trainer, shard.Work) error) {
	worldID, teamIDs := newID(t), [][]byte{newID(t), newID(t)}
	var done sync.WaitGroup
	done.Add(4)
	onGPUs(t, 4, func(gpu rank) error {
		number, place := r.layout.Place(gpu.number)
		world, err := nccl.Join(ctx, gpu.Device, worldID, gpu.number, 4)
		if err != nil {
			return err
		}
		defer world.Close()
		team, err := nccl.Join(ctx, gpu.Device, teamIDs[number], place, 2)
		if err != nil {
			return err
		}
		defer team.Close()
		defer done.Wait()
		defer done.Done()

		d := wrap(gpu)
		net, err := model.Load(d, model.Random(r.adapter.Config))
		if err != nil {
			return err
		}
		trainer, err := shard.NewTrainer(d, net, r.adapter.Settings)
		if err != nil {
			return err
		}
		if err := errors.Join(trainer.Restore(model.NewState(r.adapter)), trainer.Seat(r.layout, gpu.number, world, team)); err != nil {
			return err
		}
		share := r.layout.Share(number)
		return body(gpu, trainer, shard.Work{Step: 1, FirstRow: share.First, Rows: r.rows[share.First:share.End()], Targets: packed.Targets(r.rows)})
	})
}

func plain(r rank) device.Device { return r.Device }

// serial overlaps nothing.
type serial struct{ device.Device }

func (serial) Aside(work func()) { work() }

// The third try of the step replays graphs and waits for nothing, so only then do the streams run freely.
func TestOverlapChangesNoBitOnAnyRank(t *testing.T) {
	r := newRun(t)
	gradients := func(tries int, wrap func(rank) device.Device) (all [4][]float32) {
		r.each(t.Context(), t, wrap, func(gpu rank, trainer *shard.Trainer, w shard.Work) (err error) {
			for range tries {
				if _, err = trainer.Gradient(t.Context(), w); err != nil {
					return err
				}
			}
			all[gpu.number], err = trainer.Gradients()
			return err
		})
		return all
	}
	want := gradients(1, func(r rank) device.Device { return serial{r.Device} })[0]
	for number, got := range gradients(3, plain) {
		if !slices.Equal(got, want) {
			t.Errorf("rank %d has another gradient than with no overlap", number)
		}
	}
}

// spoiling puts a NaN into the gradient of the values' prefix, on its way down through one block.
type spoiling struct {
	device.Device
	nan    device.Tensor
	blocks int // that are still to pass unharmed
}

func (*spoiling) Repeat(_ any, _ device.Tokens, work func()) { work() }

func (d *spoiling) AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv device.Tensor, a device.Attention) {
	d.Device.AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv, a)
	if d.blocks--; d.blocks == -1 {
		d.Copy(dPrefixV.Slice(0, 1).Columns(0, 1), d.nan)
	}
}

func TestANaNInAnyStretchNamesItsRank(t *testing.T) {
	const culprit = 3 // its team has one micro-batch
	r, spoiler := newRun(t), &spoiling{}
	r.each(t.Context(), t, func(gpu rank) device.Device {
		if gpu.number != culprit {
			return gpu.Device
		}
		spoiler.Device, spoiler.nan = gpu.Device, gpu.tensor(device.F32, float32(math.NaN()))
		return spoiler
	}, func(gpu rank, trainer *shard.Trainer, w shard.Work) error {
		for blocks := range r.adapter.Config.Layers {
			if gpu.number == culprit {
				spoiler.blocks = blocks
			}
			_, err := trainer.Gradient(t.Context(), w)
			if got, ok := errors.AsType[*shard.NotFinite](err); !ok || got.Step != 1 || !slices.Equal(got.Ranks, []int{culprit}) {
				t.Errorf("rank %d, with a NaN below %d blocks: %v", gpu.number, blocks, err)
			}
		}
		_, err := trainer.Gradient(t.Context(), w)
		return err
	})
}

// quitting gives its step up after some blocks of the backward pass.
type quitting struct {
	device.Device
	blocks int
	quit   func()
}

func (d *quitting) AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv device.Tensor, a device.Attention) {
	d.Device.AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv, a)
	if d.blocks--; d.blocks == 0 {
		d.quit()
	}
}

func TestARankThatStopsBetweenStretchesFailsTheStepForAll(t *testing.T) {
	groups, regroup := expiring(t)
	own, quit := context.WithCancelCause(t.Context())
	newRun(t).each(groups, t, func(gpu rank) device.Device {
		if gpu.number != 3 {
			return gpu.Device
		}
		return &quitting{gpu.Device, 4, func() { quit(errRegroup); regroup() }}
	}, func(gpu rank, trainer *shard.Trainer, w shard.Work) error {
		ctx := groups
		if gpu.number == 3 {
			ctx = own
		}
		if _, err := trainer.Gradient(ctx, w); !errors.Is(err, errRegroup) {
			t.Errorf("rank %d ended the step with %v", gpu.number, err)
		}
		return gpu.Sync()
	})
}
