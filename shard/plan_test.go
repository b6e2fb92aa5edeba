package shard_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

func paperModel(t *testing.T) model.Config {
	c, err := model.ReadConfig(filepath.Join(fixture.Root(t), "reference/shapes/qwen2.5-0.5b/config.json"))
	must(t, err)
	return c
}

// nodes makes members from the number of devices on each node.
func nodes(memory int64, counts ...int) (members []shard.Member) {
	for node, count := range counts {
		for range count {
			members = append(members, shard.Member{Node: fmt.Sprint(node), Memory: memory})
		}
	}
	return members
}

func TestPlan(t *testing.T) {
	c := paperModel(t)
	for _, test := range []struct {
		name, settings string
		members        []shard.Member
		groups         int
		want           string // each team's members, and the spares
	}{
		{"one device", "", nodes(80e9, 1), 0, "[[0]] []"},
		{"streams spread over a node", "", nodes(80e9, 4), 0, "[[0 1 2 3]] []"},
		{"teams form across nodes", "", nodes(80e9, 2, 2), 0, "[[0 1] [2 3]] []"},
		{"streams stay off the network", "", nodes(80e9, 1, 1), 0, "[[0] [1]] []"},
		{"unless ranks would idle", "batch=4", nodes(80e9, 1, 1), 0, "[[0 1]] []"},
		{"or memory is short", "", nodes(3e9, 1, 1), 0, "[[0 1]] []"},
		{"or the flag says so", "", nodes(80e9, 1, 1), 2, "[[0 1]] []"},
		{"rows divide better than four streams by three", "", nodes(80e9, 3), 0, "[[0] [1] [2]] []"},
		{"leftovers of nodes make a team", "", nodes(80e9, 3, 4), 2, "[[0 1] [3 4] [5 6]] [2]"},
		{"more devices than work", "streams=2 batch=4", nodes(80e9, 3), 0, "[[0 1]] [2]"},
		{"a small device stands by", "", append(nodes(1e9, 1), nodes(80e9, 1)...), 0, "[[1]] [0]"},
	} {
		layout, err := shard.Plan(c, settings(t, c, test.settings), test.members, test.groups)
		must(t, err)
		teams := make([][]int, len(layout.Teams))
		for i, team := range layout.Teams {
			for _, seat := range team {
				teams[i] = append(teams[i], seat.Member)
			}
		}
		if got := fmt.Sprint(teams, layout.Spares); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestPlanRecomputesOnlyWhenItMust(t *testing.T) {
	large := paperModel(t) // Qwen2.5-7B
	large.Layers, large.Hidden, large.Inner, large.Heads, large.KVHeads, large.HeadDim = 28, 3584, 18944, 28, 4, 128
	large.Vocab, large.Tied = 152064, false
	for _, test := range []struct {
		config     model.Config
		memory     int64
		recomputes bool
	}{{paperModel(t), 15.5e9, false}, {paperModel(t), 7.5e9, true}, {large, 79e9, false}, {large, 39e9, true}} {
		layout, err := shard.Plan(test.config, settings(t, test.config, ""), nodes(test.memory, 1), 0)
		must(t, err)
		if seat := layout.Seat(0); seat.Memory > test.memory || seat.Recompute > 0 != test.recomputes {
			t.Errorf("hidden size %d in %d bytes: got %+v", test.config.Hidden, test.memory, seat)
		}
	}
}

func TestPlanLeavesHostMemoryForCheckpoints(t *testing.T) {
	c := paperModel(t)
	s := settings(t, c, "micro_batch=1")
	layout, err := shard.Plan(c, s, []shard.Member{{Memory: 3e9, Host: true}}, 0)
	must(t, err)
	if left, state := 3e9-layout.Seat(0).Memory, int64(12*model.Trainable(c, s)); left < 4*state {
		t.Errorf("%d bytes are left, and a state takes %d", left, state)
	}
}

func TestPlanNamesWhatIsWrong(t *testing.T) {
	c := paperModel(t)
	for _, test := range []struct {
		members []shard.Member
		groups  int
		want    string
	}{
		{nil, 0, "no devices"},
		{nodes(1<<30, 2), 0, "has 1.0 GiB: lower micro_batch"},
		{nodes(80e9, 8), 5, "at most 4"},
		{nodes(80e9, 2), 4, "the run has 2"},
	} {
		if _, err := shard.Plan(c, settings(t, c, ""), test.members, test.groups); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestPlanPredictsTraffic(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 4)), small("llama")
	a := stirred(c, settings(t, c, "streams=5 seq_len=50 batch=6 micro_batch=2 bt_scale=absolute steps=1"), random)
	tm := newTeam(t, model.Random(c), a, plan(t, a, 6, 3))
	rows := make([]packed.Row, a.Settings.Batch)
	for i := range rows {
		for range a.Settings.SeqLen + 1 {
			rows[i] = append(rows[i], packed.Token(random.IntN(c.Vocab)))
		}
	}
	tm.gradient(1, rows)
	for rank, sent := range tm.sent {
		// The plan leaves out only the step's few hundred bytes of metrics.
		if want := tm.layout.Seat(rank).Traffic; math.Abs(float64(sent-want)) > 1000 {
			t.Errorf("rank %d sent %d bytes, and the plan says %d", rank, sent, want)
		}
	}
}

func ExamplePlan() {
	config := model.Config{Type: "llama", Layers: 6, Hidden: 64, Inner: 128, Heads: 4, KVHeads: 4, HeadDim: 16, Vocab: 1000, MaxPositions: 1024}
	settings, _ := model.Resolve(config)
	gpus := []shard.Member{{Node: "a", Memory: 8e9}, {Node: "a", Memory: 8e9}, {Node: "b", Memory: 8e9}, {Node: "b", Memory: 8e9}}
	layout, _ := shard.Plan(config, settings, gpus, 0)
	for i, team := range layout.Teams {
		for _, seat := range team {
			fmt.Printf("node %s runs streams %v on micro-batches %v\n", gpus[seat.Member].Node, seat.Streams, layout.Share(i))
		}
	}
	// Output:
	// node a runs streams {0 2} on micro-batches {0 8}
	// node a runs streams {2 2} on micro-batches {0 8}
	// node b runs streams {0 2} on micro-batches {8 8}
	// node b runs streams {2 2} on micro-batches {8 8}
}
