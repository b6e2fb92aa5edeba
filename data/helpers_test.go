package data

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/packed"
)

const tinyModel = "../testdata/tokenizer-qwen2"

func TestMain(m *testing.M) {
	cache, err := os.MkdirTemp("", "ndl-cache")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(cache)
	os.Setenv("XDG_CACHE_HOME", cache)
	m.Run()
}

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	os.MkdirAll(filepath.Dir(path), 0o700)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// counting is JSON Lines of n ids that count up from first, in documents of ten.
func counting(first, n int) string {
	var lines strings.Builder
	for ; n > 0; first, n = first+10, n-10 {
		ids := make([]int, min(n, 10))
		for i := range ids {
			ids[i] = first + i
		}
		list, _ := json.Marshal(ids)
		fmt.Fprintf(&lines, "{\"input_ids\": %s}\n", list)
	}
	return lines.String()
}

func open(t testing.TB, o Options) *Corpus {
	t.Helper()
	c, err := Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func rows(t testing.TB, c *Corpus, first, n int) []packed.Row {
	t.Helper()
	rows, err := c.Rows(first, n)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func tokenize(t testing.TB, o Options) (all []packed.Token, err error) {
	_, err = Tokenize(t.Context(), o, func(tokens []packed.Token) error {
		all = append(all, tokens...)
		return nil
	})
	return all, err
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want %q in it", err, part)
		}
	}
}
