package data

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/packed"
)

func TestRowsAreDocumentsEndToEnd(t *testing.T) {
	path := fixture.Path(t, "golden/plain-lora/documents.jsonl")
	var stream []packed.Token
	for line := range strings.Lines(readFile(t, path)) {
		var document struct {
			IDs []packed.Token `json:"input_ids"`
		}
		json.Unmarshal([]byte(line), &document)
		document.IDs[0] |= packed.Opens
		stream = append(stream, document.IDs...)
	}
	for _, needed := range []int{0, 1, 7, 1000} {
		c := open(t, Options{Sources: []string{path}, Model: t.TempDir(), SeqLen: 37, Rows: needed})
		want := len(stream) / 38
		if needed > 0 {
			want = min(want, needed)
		}
		if c.Len() != want {
			t.Fatalf("needing %d: %d rows, want %d", needed, c.Len(), want)
		}
		for i, row := range rows(t, c, 0, 2*want) {
			if !slices.Equal(row, stream[i%want*38:][:38]) {
				t.Fatalf("needing %d: row %d is %v", needed, i, row)
			}
		}
	}
}

func TestEachPassIsANewOrder(t *testing.T) {
	o := Options{Sources: []string{write(t, t.TempDir(), "a.jsonl", counting(0, 1000))}, SeqLen: 9, Shuffle: true, Seed: 42}
	order := func(pass int) (starts []int32) {
		for _, row := range rows(t, open(t, o), 100*pass, 100) {
			starts = append(starts, row[0].ID()/10)
		}
		return starts
	}
	first, second := order(0), order(1)
	o.Seed++
	if slices.Equal(first, second) || slices.Equal(first, order(0)) || slices.Equal(second, order(0)) {
		t.Error("an order came twice")
	}
	if want := []int32{0, 83, 44, 50, 57, 67}; !slices.Equal(first[:6], want) { // runs that resume rely on it
		t.Errorf("the order starts %v, want %v", first[:6], want)
	}
}

func TestShuffleIsAFairPermutation(t *testing.T) {
	for _, n := range []int{1, 2, 3, 64, 65, 1000, 4097} {
		seen := map[int]bool{}
		for i := range n {
			if j := shuffled(i, n, 7, n); j >= 0 && j < n {
				seen[j] = true
			}
		}
		if len(seen) != n {
			t.Errorf("%d of %d rows are taken", len(seen), n)
		}
	}
	orders := map[[3]int]int{}
	for pass := range 6000 {
		orders[[3]int{shuffled(0, 3, 1, pass), shuffled(1, 3, 1, pass), shuffled(2, 3, 1, pass)}]++
	}
	for order, times := range orders {
		if times < 880 || times > 1120 { // four standard deviations
			t.Errorf("the order %v came %d times in 6000", order, times)
		}
	}
}

func TestFilesGiveEqualHeads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	random := rand.New(rand.NewPCG(5, 6))
	for range 12 {
		const stride = 100_000
		dir, sizes, total := t.TempDir(), make([]int, 1+random.IntN(5)), 0
		for i := range sizes {
			sizes[i] = 10 + random.IntN([]int{100, 60_000}[random.IntN(2)])
			write(t, dir, fmt.Sprint(i, ".jsonl"), counting(i*stride, sizes[i]))
			total += sizes[i]
		}
		needed := 1 + random.IntN(total/9)
		var want []int32
		for level := needed * 10 / len(sizes); ; level++ {
			sum := 0
			for _, size := range sizes {
				sum += min(size, level)
			}
			if sum >= min(total, needed*10) {
				for i, size := range sizes {
					for j := range min(size, level) {
						want = append(want, int32(i*stride+j))
					}
				}
				break
			}
		}
		runtime.GOMAXPROCS(1 + random.IntN(8))
		c := open(t, Options{Sources: []string{dir}, SeqLen: 9, Rows: needed})
		got := slices.Concat(rows(t, c, 0, c.Len())...)
		if !slices.EqualFunc(got, want[:len(want)/10*10], func(t packed.Token, id int32) bool { return t.ID() == id }) {
			t.Fatalf("files of %v tokens for %d rows: got %d tokens, want %d", sizes, needed, len(got), len(want))
		}
		if c.facts.Whole != (len(want) == total) {
			t.Errorf("%d of %d tokens: %s", len(want), total, c.Summary(needed))
		}
	}
}

func TestOnlyTheHeadIsRead(t *testing.T) {
	o := Options{Sources: []string{write(t, t.TempDir(), "a.jsonl", counting(0, 50_000)+"damage")}, SeqLen: 9, Rows: 20}
	if got, want := open(t, o).Summary(20), "200 tokens in 20 rows, the head of 1 file; the run makes 1 pass"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	o.Rows = 0
	_, err := Open(t.Context(), o)
	wantError(t, err, "a.jsonl, line 5001: bad JSON")
}

func TestChatsAreNeverCut(t *testing.T) {
	// A record whose labels ignore its first id is a chat.
	chat := func(ids ...int) string {
		list, _ := json.Marshal(ids)
		ids[0] = IgnoredLabel
		labels, _ := json.Marshal(ids)
		return fmt.Sprintf(`{"input_ids": %s, "labels": %s}`+"\n", list, labels)
	}
	path := write(t, t.TempDir(), "a.jsonl", chat(1, 2)+chat(3, 4, 5)+chat(6, 7, 8)+counting(9, 3)+chat(12, 13, 14, 15, 16)+
		chat(90, 91, 92, 93, 94, 95)+chat(17, 18, 19, 20)+chat(21, 22))
	o := Options{Sources: []string{path}, SeqLen: 4}
	_, err := Open(t.Context(), o)
	wantError(t, err, "line 6", "--seq-len to 5", "--drop-long-chats")

	o.DropLongChats = true
	c := open(t, o)
	const k = opensChat
	want := []packed.Row{{k | 1, 2, k | 3, 4, 5}, {k | 6, 7, 8, packed.Opens | 9, 10}, {k | 12, 13, 14, 15, 16}, {k | 17, 18, 19, 20}, {k | 21, 22}}
	if got := rows(t, c, 0, c.Len()); !reflect.DeepEqual(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if got, want := c.Summary(2), "21 tokens in 5 rows, all of 1 file; 6 chats, with the loss on 14 tokens; "+
		"the run takes 2 rows, 40% of them; left out 1 chat longer than a row"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	o.Sources, o.Rows = []string{write(t, t.TempDir(), "b.jsonl", chat(1, 2, 3)+chat(4, 5, 6, 7)+chat(8, 9))}, 1
	if got, want := rows(t, open(t, o), 0, 2), ([]packed.Row{{k | 1, 2, 3}, {k | 4, 5, 6, 7}}); !reflect.DeepEqual(got, want) {
		t.Errorf("the head of a file: got %x, want %x", got, want)
	}
}

func TestCacheIsNeverStale(t *testing.T) {
	dir, model := t.TempDir(), t.TempDir()
	os.CopyFS(model, os.DirFS(tinyModel))
	const content = `{"text": "a b c", "other": "five six seven eight"}`
	path, tokenized := write(t, dir, "a.jsonl", content), false
	o := Options{Sources: []string{path}, Model: model, SeqLen: 1, Progress: func(string, int64, int64) { tokenized = true }}
	first := open(t, o)
	if tokenized = false; open(t, o).Fingerprint() != first.Fingerprint() || tokenized {
		t.Error("the cache was not used")
	}

	entry := readFile(t, first.file.Name())
	for _, damaged := range []string{"", entry[:len(entry)/2], "\x55" + entry[1:]} {
		write(t, "", first.file.Name(), damaged)
		if open(t, o); readFile(t, first.file.Name()) != entry {
			t.Error("a damaged entry was used")
		}
	}

	moved := o
	moved.Sources = []string{write(t, dir, "b.jsonl.zst", string(zstd.EncodeTo(nil, []byte(content))))}
	if open(t, moved).Fingerprint() != first.Fingerprint() {
		t.Error("the same content has another fingerprint")
	}

	seen := map[string]bool{first.Fingerprint(): true}
	for i, change := range []func(){
		func() {
			info, _ := os.Stat(path)
			write(t, dir, "a.jsonl", strings.Replace(content, "a b", "a d", 1))
			os.Chtimes(path, info.ModTime(), info.ModTime())
		},
		func() { write(t, model, "tokenizer_config.json", `{"eos_token": {"content": "a"}}`) },
		func() { o.TextField = "other" },
	} {
		if change(); seen[open(t, o).Fingerprint()] {
			t.Errorf("change %d went unseen", i)
		}
		seen[open(t, o).Fingerprint()] = true
	}
}

func TestCancelling(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	o := Options{Sources: []string{write(t, t.TempDir(), "a.jsonl", counting(0, 50_000))}, SeqLen: 9, Progress: func(string, int64, int64) { cancel() }}
	if _, err := Open(ctx, o); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if c := open(t, o); c.Len() != 5000 {
		t.Errorf("after a cancelled start there are %d rows", c.Len())
	}
}

// BenchmarkOpen makes the 20M tokens of the paper's run from eight zstd files.
func BenchmarkOpen(b *testing.B) {
	shard, dir := readFile(b, fixture.Path(b, "data/corpus/pile_val_512.jsonl.zst")), b.TempDir()
	for i := range pileFiles {
		write(b, dir, fmt.Sprint(i, ".jsonl.zst"), strings.Repeat(shard, 8))
	}
	for b.Loop() {
		b.Setenv("XDG_CACHE_HOME", b.TempDir())
		c := open(b, Options{Sources: []string{dir}, Model: cmp.Or(os.Getenv("NDL_BENCH_TOKENIZER"), tinyModel), SeqLen: 1024, Rows: 306 * 64})
		b.ReportMetric(float64(c.facts.Tokens), "tokens")
	}
}
