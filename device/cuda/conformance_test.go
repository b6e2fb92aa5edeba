//go:build cuda

package cuda

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/devicetest"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

func firstGPU(t testing.TB) device.Offer {
	t.Helper()
	offers, err := Discover()
	if err != nil {
		t.Fatal(err)
	}
	return offers[0]
}

func TestConformance(t *testing.T) {
	gpu := firstGPU(t)
	devicetest.Run(t, func() (device.Device, error) {
		d, err := open(gpu.Info, device.BF16)
		return fusing{d}, err
	})
}

// fusing takes the fused kernels wherever they apply. Left to itself, a device tries them on large
// shapes alone; the suite's other cases cover the way that is not fused.
type fusing struct{ *Device }

func (d fusing) SwiGLU(mid, gateUp, x device.Tensor, w device.Weight, terms device.Terms) {
	if terms != (device.Terms{}) {
		d.Device.SwiGLU(mid, gateUp, x, w, terms)
		return
	}
	d.fuse(forwardFusion(mid, gateUp, x, w))
}

func (d fusing) SwiGLUBackward(dGateUp, dMid, dy, gateUp device.Tensor, down device.Weight, add bool) {
	if add {
		d.Device.SwiGLUBackward(dGateUp, dMid, dy, gateUp, down, add)
		return
	}
	d.fuse(backwardFusion(dGateUp, dy, gateUp, down))
}

func (d fusing) Adapt(y, u, x device.Tensor, l device.LoRA, targets []device.Target) {
	call, _ := adaptingOf("adapt", device.Tensor{}, y, u, x, l, targets)
	d.fusions[call.shape] = 1
	d.Device.Adapt(y, u, x, l, targets)
}

func (d fusing) AdaptBackward(dx, dA, du, dy, x device.Tensor, l device.LoRA, targets []device.Target) {
	call, _ := adaptingOf("adapt_backward", dx, dy, du, x, l, targets)
	d.fusions[call.shape] = 1
	d.Device.AdaptBackward(dx, dA, du, dy, x, l, targets)
}

func TestGolden(t *testing.T) { golden.Run(t, device.BF16, firstGPU(t).Open) }

// dropping is a golden case with dropout, LoRA that can be fused, and five micro-batches of ever more documents.
type dropping struct {
	model   *model.Pretrained
	adapter *model.Adapter
	rows    []packed.Row
}

func newDropping(t *testing.T) dropping {
	c := golden.Open(t, "nd-lora", device.BF16)
	config, s := c.Model.Config, c.Settings
	s.Rank, s.Dropout, s.SeqLen, s.MicroBatch, s.Batch = 16, 0.1, 40, 1, 5
	rng, adapter, rows := rand.New(rand.NewPCG(5, 6)), model.NewAdapter(config, s), make([]packed.Row, s.Batch)
	for i := range adapter.Values {
		adapter.Values[i] += 0.02 * float32(rng.NormFloat64())
	}
	for i := range rows {
		for range s.SeqLen + 1 {
			rows[i] = append(rows[i], packed.Token(rng.IntN(config.Vocab)))
		}
		for range i {
			rows[i][rng.IntN(s.SeqLen)] |= packed.Opens
		}
	}
	return dropping{c.Model, adapter, rows}
}

func (c dropping) trainer(t *testing.T, d device.Device) *shard.Trainer {
	net, err := model.Load(d, c.model)
	must(t, err)
	layout, err := shard.Plan(net.Config, c.adapter.Settings, []shard.Member{{Memory: math.MaxInt64}}, 0)
	must(t, err)
	layout.Teams[0][0].Recompute = 1
	trainer, err := shard.NewTrainer(d, net, c.adapter.Settings)
	must(t, err)
	must(t, trainer.Restore(model.NewState(c.adapter)))
	must(t, trainer.Seat(layout, 0, shard.Alone(d), shard.Alone(d)))
	return trainer
}

func learn(t *testing.T, trainer *shard.Trainer, rows []packed.Row) {
	_, err := trainer.Gradient(t.Context(), shard.Work{Step: trainer.Step() + 1, Rows: rows, Targets: packed.Targets(rows)})
	must(t, err)
}

// To allocate, load a kernel, time a product or capture a graph, a device waits too.
func TestLaterStepsWaitForTheGPUOnlyAtTheirEnd(t *testing.T) {
	c, gpu := newDropping(t), newBench(t).Device
	trainer := c.trainer(t, gpu)
	learn(t, trainer, c.rows[:3]) // one grows the scratch, one is rehearsed and one is captured
	trainer.Apply()
	before := gpu.progress.waits.Load()
	learn(t, trainer, c.rows[3:])
	trainer.Apply()
	const want = 4 // for the team and the world, and to read the losses and the gradient's length
	if waits := gpu.progress.waits.Load() - before; waits != want {
		t.Errorf("a step waited %d times, want %d", waits, want)
	}
}

// The golden cases have no dropout, and are too small for a fused kernel to be tried.
func TestNeitherGraphsNorFusionChangeAGradient(t *testing.T) {
	c := newDropping(t)
	config := c.model.Config
	gradient := func(graphs, fused bool) []float32 {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		gpu, err := open(firstGPU(t).Info, device.BF16)
		must(t, err)
		defer gpu.Close()
		gpu.useGraphs = graphs
		trainer := c.trainer(t, map[bool]device.Device{false: gpu, true: fusing{gpu}}[fused])
		learn(t, trainer, c.rows)
		replayed := 0
		for _, r := range gpu.recordings {
			if !r.graph.absent() {
				replayed++
			}
		}
		if graphs && replayed != 2*config.Layers {
			t.Errorf("%d graphs serve %d blocks", replayed, config.Layers)
		}
		values, err := trainer.Gradients()
		must(t, err)
		return values
	}
	want, fused := gradient(false, false), gradient(false, true)
	if !slices.Equal(gradient(true, true), fused) {
		t.Error("graphs changed the gradient's bits")
	}
	var off, size float64
	for i, w := range want {
		off, size = off+math.Pow(float64(fused[i]-w), 2), size+math.Pow(float64(w), 2)
	}
	// The golden cases allow bf16 as much against the exact gradient.
	if relative := math.Sqrt(off / size); !(relative < 4e-2) {
		t.Errorf("fusion moved the gradient by %.2g of its length", relative)
	}
}
