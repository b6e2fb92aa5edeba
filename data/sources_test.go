package data

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ndlora/ndl/data/hub/hubtest"
)

func wantFiles(t *testing.T, name string, want ...string) *sources {
	t.Helper()
	found, err := findSources(t.Context(), Options{Sources: []string{name}})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, file := range found.files {
		got = append(got, file.path)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s gives %q, want %q", name, got, want)
	}
	return found
}

func TestFoldersAndGlobs(t *testing.T) {
	t.Chdir(t.TempDir())
	hubtest.Start(t, nil)
	for _, name := range []string{"b.jsonl", "a.CSV", "deep/er/c.txt.gz", "README.md", "notes.md", "x.png", ".git/d.json", "._b.jsonl"} {
		write(t, "set[1]", name, "")
		write(t, "set", name, "")
	}
	found := wantFiles(t, "set[1]", "set[1]/a.CSV", "set[1]/b.jsonl", "set[1]/deep/er/c.txt.gz")
	if got, want := describeIgnored(found.ignored), "left out 3 files that are not data, such as set[1]/README.md"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	wantFiles(t, "set/**/*.{gz,jsonl}", "set/b.jsonl", "set/deep/er/c.txt.gz")
	wantFiles(t, "set/n*", "set/notes.md")
	for name, want := range map[string]string{
		"set/c.jsonl":   `no data file or folder "set/c.jsonl": check the path`,
		"set/typo":      `no data file or folder "set/typo"`,
		"set/*.parquet": "no file matches",
		"set/*.png":     "holds no data files",
		t.TempDir():     "holds no data files",
	} {
		_, err := findSources(t.Context(), Options{Sources: []string{name}})
		wantError(t, err, want)
	}
}

func TestHubDatasets(t *testing.T) {
	files := map[string][]byte{"datasets/org/real/data/train-0.parquet": []byte(readFile(t, "records/testdata/zstd.parquet"))}
	for _, name := range []string{"one/data/train-0.parquet", "one/data/train-1.parquet", "one/data/test-0.parquet", "one/dataset_infos.json",
		"two/en/train.csv", "two/en/validation.csv", "two/fr/train.csv", "plain/constraints.json", "held/test.jsonl"} {
		files["datasets/org/"+name] = nil
	}
	hubtest.Start(t, files)
	wantFiles(t, "org/one", "data/train-0.parquet", "data/train-1.parquet")
	wantFiles(t, "org/one@v2:**/test*", "data/test-0.parquet")
	wantFiles(t, "org/two:en", "en/train.csv")
	wantFiles(t, "org/plain", "constraints.json")
	for name, want := range map[string]string{"org/two": "org/two:fr", "org/held": "no training files", "org/two:de": "no training files"} {
		_, err := findSources(t.Context(), Options{Sources: []string{name}})
		wantError(t, err, want)
	}
	_, err := Open(t.Context(), Options{Sources: []string{"org/real"}, Model: tinyModel, TextField: "text", SeqLen: 1})
	wantError(t, err, `org/real:data/train-0.parquet, row 2: the record has no "text"`)
}

func TestPileIsStreamedAndThenCached(t *testing.T) {
	// The tail of each shard is missing: a run that read it would fail.
	shard := zstd.EncodeTo(nil, []byte(counting(0, 300_000)))
	files := map[string][]byte{}
	for i := range pileShards {
		files[fmt.Sprintf("datasets/%s/train/%02d.jsonl.zst", pileName, i)] = shard[:len(shard)-100]
	}
	server := hubtest.Start(t, files)
	o := Options{Sources: []string{"pile"}, SeqLen: 9, Rows: 80, Seed: 42}
	c := open(t, o)
	if got, want := c.Summary(80), "800 tokens in 80 rows, the head of 8 files; the run makes 1 pass"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	shards := func() (paths []string) {
		for _, r := range server.Requests() {
			if r.Method == http.MethodGet && !strings.Contains(r.URL.Path, "/resolve/") {
				paths = append(paths, r.URL.Path)
			}
		}
		slices.Sort(paths)
		return slices.Compact(paths)
	}
	first := shards()
	if open(t, o); len(first) != pileFiles || len(server.Requests()) > 0 {
		t.Errorf("read %q, or asked again", first)
	}
	o.Seed++
	if open(t, o); slices.Equal(first, shards()) {
		t.Error("another seed read the same shards")
	}
}
