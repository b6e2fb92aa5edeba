package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/serve/servetest"
)

func TestTokenizeFindsAnAdaptersModel(t *testing.T) {
	dir := servetest.Folders(t)
	os.WriteFile(filepath.Join(dir, "a.txt"), []byte("The rays"), 0o644)
	want := output(t, process(t, dir, "tokenize", "--model", "tiny", "a.txt"))
	if got := output(t, process(t, dir, "tokenize", "--adapter", "one", "a.txt")); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	refusal(t, process(t, dir, "tokenize", "--model", "tiny"), "no data is named")
	refusal(t, process(t, dir, "tokenize", "a.txt"), "no model is named")
}

func TestTokenize(t *testing.T) {
	tokenize := func(content string, flags ...string) string {
		t.Helper()
		path := filepath.Join(t.TempDir(), "a.jsonl")
		os.WriteFile(path, []byte(content), 0o600)
		var out strings.Builder
		cmd := tokenizeCommand()
		cmd.SetOut(&out)
		cmd.SetArgs(append(flags, "--model", fixture.Path(t, "models/tiny-llama"), path))
		if err := cmd.Execute(); err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	const documents = `{"text": "1\u001b"}` + "\n" + `{"prompt": "12", "completion": "3"}`
	ids := `{"input_ids": [17, 216, 0]}` + "\n" + `{"input_ids": [17, 18, 19, 0], "labels": [-100, -100, 19, 0]}` + "\n"
	for _, input := range []string{documents, ids} {
		if got := tokenize(input); got != ids {
			t.Errorf("got %q, want %q", got, ids)
		}
	}
	if got, want := tokenize(documents, "--show"), "1⟦\\u001b<|endoftext|>⟧\n\n12⟦3<|endoftext|>⟧\n\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
