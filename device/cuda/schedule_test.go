//go:build cuda

package cuda

import (
	"math/rand/v2"
	"testing"
)

// eachArrangement tries random pieces, from many short ones to a few long ones.
func eachArrangement(test func(g geometry, lengths []int, shares int)) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		g := geometry{headDim: 64 << rng.IntN(2), group: 1 + rng.IntN(8), prefix: rng.IntN(2) * rng.IntN(150)}
		lengths, longest := make([]int, 1+rng.IntN(8)), 1<<rng.IntN(10)
		for i := range lengths {
			lengths[i] = 1 + rng.IntN(longest)
		}
		test(g, lengths, 1+rng.IntN(100))
	}
}

// bounds gives each token the first token of its piece, and the one after its last.
func bounds(lengths []int) (first, end []int) {
	for _, length := range lengths {
		start := len(first)
		for range length {
			first, end = append(first, start), append(end, start+length)
		}
	}
	return first, end
}

func TestQueryTasksCoverEachRowOnce(t *testing.T) {
	eachArrangement(func(g geometry, lengths []int, _ int) {
		first, _ := bounds(lengths)
		visits := make([]int, len(first)*g.group)
		for _, task := range g.queryTasks(lengths, make([]int, len(lengths)+1)) {
			for row := int(task.row); row < int(task.row+task.rows); row++ {
				if visits[row]++; first[row/g.group] != int(task.piece) || int(task.rows) > g.owned() {
					t.Fatalf("%+v, %v: row %d is in %+v", g, lengths, row, task)
				}
			}
		}
		for row, n := range visits {
			if n != 1 {
				t.Fatalf("%+v, %v: row %d is in %d tasks", g, lengths, row, n)
			}
		}
	})
}

func TestTasksFitTheirOutline(t *testing.T) {
	eachArrangement(func(g geometry, lengths []int, shares int) {
		first, _ := bounds(lengths)
		o := outline{len(first), len(lengths)}
		queries := g.queryTasks(lengths, make([]int, len(lengths)+1))
		keys, merges := g.keyTasks(lengths, shares)
		if len(queries) > g.maxQueryTasks(o) || len(keys) > g.maxKeyTasks(o, shares) || len(merges) > g.maxMerges(shares) {
			t.Fatalf("%+v, %v, %d shares: %d, %d and %d tasks are too many", g, lengths, shares, len(queries), len(keys), len(merges))
		}
	})
}

func TestKeyTasksCoverWhatSeesEachKey(t *testing.T) {
	eachArrangement(func(g geometry, lengths []int, shares int) {
		_, end := bounds(lengths)
		tasks, merges := g.keyTasks(lengths, shares)
		type tile struct{ key, inPrefix int32 }
		rows, owners, keys := map[tile]int{}, map[int32]tile{}, 0
		for _, task := range tasks {
			at := tile{task.key, task.inPrefix}
			if rows[at] == 0 {
				keys += int(task.keys)
			}
			rows[at] += int(task.rows)
			if _, taken := owners[task.part]; task.parts > 0 && (taken || int(task.part) >= g.maxParts(shares)) {
				t.Fatalf("%+v, %v, %d shares: part %d is taken, or past the scratch", g, lengths, shares, task.part)
			}
			if task.parts > 0 {
				owners[task.part] = at
			}
		}
		if keys != len(end)+g.prefix {
			t.Fatalf("%+v, %v: the tasks hold %d keys", g, lengths, keys)
		}
		for at, got := range rows {
			want := len(end)
			if at.inPrefix == 0 {
				want = end[at.key] - int(at.key)
			}
			if got != want*g.group {
				t.Fatalf("%+v, %v: tile %+v meets %d rows, want %d", g, lengths, at, got, want*g.group)
			}
		}
		for _, merge := range merges {
			for part := merge.part; part < merge.part+merge.parts; part++ {
				if owner, ok := owners[part]; !ok || owner != (tile{merge.key, merge.inPrefix}) {
					t.Fatalf("%+v, %v: %+v adds part %d, which is not its own", g, lengths, merge, part)
				}
				delete(owners, part)
			}
		}
		if len(owners) > 0 {
			t.Fatalf("%+v, %v: parts %v are never added", g, lengths, owners)
		}
	})
}
