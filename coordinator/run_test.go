package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/worker"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// corpus is random rows. It fails from a row on, unless that is 0.
type corpus struct {
	rows     []packed.Row
	failFrom int
}

func newCorpus(rows, seqLen, vocab int) *corpus {
	c, random := &corpus{}, rand.New(rand.NewPCG(1, 2))
	for range rows {
		row := make(packed.Row, seqLen+1)
		for i := range row {
			row[i] = packed.Token(random.IntN(vocab))
		}
		c.rows = append(c.rows, row)
	}
	return c
}

func (c *corpus) Len() int            { return len(c.rows) }
func (c *corpus) Fingerprint() string { return "random" }

func (c *corpus) Rows(first, n int) ([]packed.Row, error) {
	if c.failFrom > 0 && first >= c.failFrom {
		return nil, errors.New("rows.bin is damaged at byte 512")
	}
	return c.rows[first%len(c.rows):][:n], nil
}

func (c *corpus) open(context.Context) (train, heldOut coordinator.Corpus, err error) {
	return c, nil, nil
}

type watcher struct {
	coordinator.Quiet
	recorded func(coordinator.Record)
}

func (w *watcher) Recorded(r coordinator.Record) { w.recorded(r) }

// options describe a run of the tiny model, with settings given as key=value.
func options(t testing.TB, settings ...string) coordinator.Options {
	o := coordinator.Options{
		ModelDir: fixture.Path(t, "models/tiny-llama"), Out: t.TempDir(), Workers: 1, EvalEvery: 1, Listen: cluster.Address{Host: "127.0.0.1"},
	}
	var choices []model.Choice
	for _, setting := range append([]string{"precision=fp32", "rank=4", "prefix=4", "seq_len=8", "batch=4", "micro_batch=2", "steps=3"}, settings...) {
		key, value, _ := strings.Cut(setting, "=")
		choices = append(slices.DeleteFunc(choices, func(c model.Choice) bool { return c.Key == key }), model.Choice{Key: key, Value: value})
	}
	var err error
	o.Model, err = model.Open(o.ModelDir)
	must(t, err)
	t.Cleanup(o.Model.Close)
	o.Base.Fingerprint, err = o.Model.Fingerprint()
	must(t, err)
	o.Settings, err = model.Resolve(o.Model.Config, choices)
	must(t, err)
	o.Keys, err = cluster.Token(strings.Repeat("k", 32)).Keys()
	must(t, err)
	o.Data = newCorpus(4*o.Settings.Batch, o.Settings.SeqLen, o.Model.Config.Vocab).open
	return o
}

// train runs a coordinator and one worker for each list of devices. It returns the status after each step.
func train(t testing.TB, o coordinator.Options, workers ...[]device.Offer) (statuses []coordinator.Status, err error) {
	var c *coordinator.Coordinator
	o.Workers, o.Watcher = len(workers), &watcher{recorded: func(coordinator.Record) { statuses = append(statuses, c.Status()) }}
	c, err = coordinator.Start(o)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var group errgroup.Group
	for _, devices := range workers {
		group.Go(func() error {
			return worker.Run(ctx, worker.Options{
				Devices: devices, Coordinator: c.Address(), Wait: time.Minute, Keys: func() (*cluster.Keys, error) { return o.Keys, nil },
			})
		})
	}
	if err = c.Run(ctx); err == nil {
		must(t, group.Wait())
	}
	stop()
	group.Wait()
	return statuses, err
}

func cpus(n int) []device.Offer { return slices.Repeat([]device.Offer{cpu.Offer()}, n) }

func TestSixtyFourRanksGiveOneRanksNumbers(t *testing.T) {
	settings := []string{"batch=16", "micro_batch=1", "steps=2"}
	one, err := train(t, options(t, settings...), cpus(1))
	must(t, err)
	o := options(t, settings...)
	o.StreamGroups = 4
	many, err := train(t, o, slices.Repeat([][]device.Offer{cpus(8)}, 8)...)
	must(t, err)

	teams := map[int]int{}
	for _, w := range many[1].Workers {
		for _, d := range w.Devices {
			if d.Place != nil && d.Place.MicroBatches.Len == 1 && d.Place.Streams.Len == 1 {
				teams[d.Place.Team]++
			}
		}
	}
	if len(teams) != 16 || teams[0] != 4 || teams[15] != 4 {
		t.Errorf("the teams have %v busy ranks, want 16 of 4", teams)
	}
	for i, want := range one[1].Metrics {
		got := many[1].Metrics[i]
		for _, pair := range [][2]float64{{got.CE, want.CE}, {got.BT, want.BT}, {got.Diversity, want.Diversity}, {got.GradNorm, want.GradNorm}} {
			if !(math.Abs(pair[0]-pair[1]) <= 1e-5*pair[1]) {
				t.Fatalf("64 ranks give %+v, and one gives %+v", got.Metrics, want.Metrics)
			}
		}
	}
}

// weighed counts what a device is asked to hold. A run with one layout frees nothing.
type weighed struct {
	device.Device
	bytes *atomic.Int64
}

func (w weighed) Alloc(bytes int) (device.Memory, error) {
	w.bytes.Add(int64(bytes))
	return w.Device.Alloc(bytes)
}

func (w weighed) Freeze(weights []byte, out, in int, gated bool) (device.Weight, error) {
	w.bytes.Add(int64(len(weights)))
	return w.Device.Freeze(weights, out, in, gated)
}

func TestThePlanPredictsMemoryAndTraffic(t *testing.T) {
	for _, c := range []struct {
		workers, groups int
		settings        []string
	}{
		{2, 1, nil},
		{2, 2, []string{"precision=bf16"}},
		{3, 3, []string{"seq_len=37"}},
		{4, 2, []string{"streams=3", "targets=all"}},
		{2, 2, []string{"bt_lambda=0"}},
		{2, 1, []string{"streams=1"}},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			o, held := options(t, c.settings...), map[string]*atomic.Int64{}
			o.StreamGroups = c.groups
			var workers [][]device.Offer
			for i := range c.workers {
				offer, bytes := cpu.Offer(), new(atomic.Int64)
				offer.Name = fmt.Sprint("device ", i)
				offer.Open = func(precision device.Type) (device.Device, error) {
					d, err := cpu.Open(precision)
					return weighed{d, bytes}, err
				}
				workers, held[offer.Name] = append(workers, []device.Offer{offer}), bytes
			}
			statuses, err := train(t, o, workers...)
			must(t, err)
			for i, w := range statuses[2].Workers {
				d := w.Devices[0]
				sent, memory := int64(w.Sent-statuses[1].Workers[i].Sent), held[d.Name].Load()
				if math.Abs(float64(sent-d.Place.Traffic)) > 0.01*float64(sent) || math.Abs(float64(memory-d.Place.Memory)) > 0.01*float64(memory) {
					t.Errorf("rank %d holds %d bytes and sends %d a step; the plan says %d and %d", d.Place.Rank, memory, sent, d.Place.Memory, d.Place.Traffic)
				}
			}
		})
	}
}

func TestRowsThatCannotBeReadStopTheRun(t *testing.T) {
	o := options(t, "steps=4")
	rows := newCorpus(16, 8, 1000)
	o.Data, rows.failFrom = rows.open, 8
	if statuses, err := train(t, o, cpus(2)); len(statuses) != 2 || !strings.Contains(fmt.Sprint(err), "rows.bin is damaged at byte 512") {
		t.Fatalf("after %d steps: %v", len(statuses), err)
	}
	rows.failFrom = 0
	statuses, err := train(t, o, cpus(1))
	must(t, err)
	if len(statuses) != 2 || statuses[0].Step != 3 {
		t.Errorf("the run took %d more steps, want steps 3 and 4", len(statuses))
	}
}

func TestRefusals(t *testing.T) {
	o := options(t)
	o.Build, o.Workers = "v1.2.0", 2
	c, err := coordinator.Start(o)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- c.Run(ctx) }()
	defer func() { stop(); <-ended }()
	simulate(t, c.Address(), o.Keys, "first", nil)

	gpu := []device.Info{{Backend: "cuda", Memory: 1 << 30}}
	for want, hello := range map[string]cluster.Hello{
		"the worker is build v1.1.0 and the coordinator v1.2.0": {Worker: "a", Devices: gpu, Build: "v1.1.0"},
		"the worker's model (abc) is not the run's":             {Worker: "b", Devices: gpu, Model: "abc"},
		"back end is cpu and the run's is cuda":                 {Worker: "c", Devices: []device.Info{{Backend: "cpu", Memory: 1 << 30}}},
		"too little memory":                                     {Worker: "d", Devices: gpu, MaxMemory: 1000},
		"devices, not 0":                                        {Worker: "e"},
	} {
		conn, err := cluster.Dial(c.Address(), o.Keys)
		must(t, err)
		welcome, _, err := conn.Join(ctx, hello)
		must(t, err)
		conn.Close()
		if d := welcome.Dismissal; d == nil || d.Then != cluster.Abandon || !strings.Contains(d.Reason, want) {
			t.Errorf("got %+v, want a refusal with %q", d, want)
		}
	}
}
