package shard_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

// wires[from][to] carries tensors between the ranks of a group in one process.
type wires [][]chan []byte

func newWires(size int) wires {
	w := make(wires, size)
	for from := range w {
		for range size {
			w[from] = append(w[from], make(chan []byte, 1))
		}
	}
	return w
}

type group struct {
	d     device.Device
	wires wires
	rank  int
	sent  *int64 // what an ideal collective would have sent
}

func (g group) swap(send func(to int) device.Tensor) (received [][]byte) {
	for to := range g.wires {
		raw := make([]byte, send(to).Bytes())
		g.d.Read(raw, send(to))
		g.wires[g.rank][to] <- raw
	}
	for from := range g.wires {
		received = append(received, <-g.wires[from][g.rank])
	}
	return received
}

func (g group) AllReduce(t device.Tensor) error {
	sum := make([]float32, t.Len())
	for _, raw := range g.swap(func(int) device.Tensor { return t }) {
		for i, v := range device.Values[float32](raw) {
			sum[i] += v
		}
	}
	*g.sent += int64(2 * t.Bytes() * (len(g.wires) - 1) / len(g.wires))
	g.d.Write(t, device.Raw(sum))
	return nil
}

func (g group) AllToAll(receive, send []device.Tensor) error {
	for peer, raw := range g.swap(func(to int) device.Tensor { return send[to] }) {
		g.d.Write(receive[peer], raw)
		if peer != g.rank {
			*g.sent += int64(send[peer].Bytes())
		}
	}
	return nil
}

func (g group) Wait() error  { return g.d.Sync() }
func (g group) Close() error { return nil }

// meter is a device that counts what its rank sends, and how much of that has a product beside it.
type meter struct {
	device.Device
	sent, covered int64
	underWay      int64
	aside         bool
}

func (m *meter) Aside(work func()) {
	before := m.sent
	m.aside = true
	work()
	m.aside, m.underWay = false, m.underWay+m.sent-before
}

func (m *meter) Rejoin() { m.underWay = 0 }

func (m *meter) cover() {
	if !m.aside {
		m.covered, m.underWay = m.covered+m.underWay, 0
	}
}

func (m *meter) MatMul(c, a, b device.Tensor, p device.Product) {
	m.cover()
	m.Device.MatMul(c, a, b, p)
}

func (m *meter) Project(y, x device.Tensor, w device.Weight, terms device.Terms) {
	m.cover()
	m.Device.Project(y, x, w, terms)
}

// team is all the ranks of a layout, in one process.
type team struct {
	t        *testing.T
	settings model.Settings
	layout   shard.Layout
	ranks    []*shard.Trainer
	meters   []*meter
}

func roomy(n int) []shard.Member {
	members := make([]shard.Member, n)
	for i := range members {
		members[i].Memory = math.MaxInt64
	}
	return members
}

func plan(t *testing.T, a *model.Adapter, members, groups int) shard.Layout {
	t.Helper()
	layout, err := shard.Plan(a.Config, a.Settings, roomy(members), groups)
	must(t, err)
	return layout
}

func newTeam(t *testing.T, p *model.Pretrained, a *model.Adapter, layout shard.Layout) *team {
	t.Helper()
	tm := &team{t: t, settings: a.Settings, layout: layout}
	world := newWires(layout.Ranks())
	var own wires
	for rank := range layout.Ranks() {
		processor, err := cpu.Open(a.Settings.Type())
		must(t, err)
		d := &meter{Device: processor}
		t.Cleanup(func() { d.Close() })
		net, err := model.Load(d, p)
		must(t, err)
		trainer, err := shard.NewTrainer(d, net, a.Settings)
		must(t, err)
		must(t, trainer.Restore(model.NewState(a)))
		_, place := layout.Place(rank)
		if place == 0 {
			own = newWires(len(layout.Teams[0]))
		}
		must(t, trainer.Seat(layout, rank, group{d, world, rank, &d.sent}, group{d, own, place, &d.sent}))
		tm.ranks, tm.meters = append(tm.ranks, trainer), append(tm.meters, d)
	}
	return tm
}

// each runs do on all ranks at once, with their parts of a step's rows.
func (tm *team) each(step int, rows []packed.Row, do func(rank int, trainer *shard.Trainer, w shard.Work)) {
	var wg sync.WaitGroup
	for rank, trainer := range tm.ranks {
		number, _ := tm.layout.Place(rank)
		share, size := tm.layout.Share(number), tm.settings.MicroBatch
		first, end := min(share.First*size, len(rows)), min(share.End()*size, len(rows))
		wg.Go(func() {
			do(rank, trainer, shard.Work{Step: step, FirstRow: first, Rows: rows[first:end], Targets: packed.Targets(rows)})
		})
	}
	wg.Wait()
}

func (tm *team) gradient(step int, rows []packed.Row) (model.Metrics, []float32) {
	tm.t.Helper()
	metrics, errs := make([]model.Metrics, len(tm.ranks)), make([]error, len(tm.ranks))
	tm.each(step, rows, func(rank int, trainer *shard.Trainer, w shard.Work) {
		metrics[rank], errs[rank] = trainer.Gradient(tm.t.Context(), w)
	})
	for rank, m := range metrics {
		must(tm.t, errs[rank])
		if m.Loss != metrics[0].Loss || m.GradNorm != metrics[0].GradNorm {
			tm.t.Fatalf("rank %d reports %+v, and rank 0 %+v", rank, m, metrics[0])
		}
	}
	gradient, err := tm.ranks[0].Gradients()
	must(tm.t, err)
	return metrics[0], gradient
}

func (tm *team) apply() {
	for _, trainer := range tm.ranks {
		trainer.Apply()
	}
}

func (tm *team) state(rank int) model.State {
	state, err := tm.ranks[rank].Snapshot(model.State{})
	must(tm.t, err)
	return state
}

// settings resolves "key=value" pairs.
func settings(t *testing.T, c model.Config, pairs string) model.Settings {
	t.Helper()
	var choices []model.Choice
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		choices = append(choices, model.Choice{Key: key, Value: value})
	}
	s, err := model.Resolve(c, choices)
	must(t, err)
	return s
}

func small(family string) model.Config {
	return model.Config{
		Type: family, Layers: 3, Hidden: 24, Inner: 40, Heads: 4, KVHeads: 2, HeadDim: 8, Vocab: 61, MaxPositions: 128,
		Eps: 1e-6, AttnBias: true, MLPBias: true, Rope: model.Rope{Type: "default", Theta: 100},
	}
}

// stirred is an adapter whose streams differ, as they do after training.
func stirred(c model.Config, s model.Settings, random *rand.Rand) *model.Adapter {
	a := model.NewAdapter(c, s)
	for i, v := range a.Values {
		a.Values[i] = v + 0.05*float32(random.NormFloat64())
	}
	return a
}

// ragged rows have document borders, prompts that are not targets, and padding.
func ragged(c model.Config, s model.Settings, random *rand.Rand) []packed.Row {
	rows := make([]packed.Row, s.Batch)
	for i := range rows {
		for range s.SeqLen + 1 - random.IntN(2)*random.IntN(s.SeqLen/2) {
			flags := []packed.Token{packed.Opens, packed.Given, 0, 0, 0, 0, 0, 0}
			rows[i] = append(rows[i], packed.Token(random.IntN(c.Vocab))|flags[random.IntN(len(flags))])
		}
	}
	return rows
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
