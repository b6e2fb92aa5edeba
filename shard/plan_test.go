package shard_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

func shape(t *testing.T, name string) model.Config {
	c, err := model.ReadConfig(filepath.Join(fixture.Root(t), "reference/shapes", name, "config.json"))
	must(t, err)
	return c
}

func paperModel(t *testing.T) model.Config { return shape(t, "qwen2.5-0.5b") }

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
	large := shape(t, "qwen2.5-7b")
	for _, test := range []struct {
		config     model.Config
		memory     int64
		recomputes bool
	}{{paperModel(t), 16 << 30, false}, {paperModel(t), 8e9, true}, {large, 80e9, false}, {large, 40e9, true}} {
		test.memory -= 1 << 30 // which a GPU keeps for its libraries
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
	if left, state := 3e9-layout.Seat(0).Memory, int64(12*model.Trainable(c, s)); left < 3*state {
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
