package tokenizer

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/internal/fixture"
)

// NDL_TOKENIZERS may list more tokenizer.json files to compare, such as those of real models.
func TestMatchesThePeerTokenizers(t *testing.T) {
	python, out := fixture.Python(t), t.TempDir()
	args := []string{"testdata/peer.py", out, fixture.Path(t, "models/sample.txt"),
		fixture.Path(t, "tokenizer-qwen2/tokenizer.json"), fixture.Path(t, "models/tiny-llama/tokenizer.json")}
	args = append(args, filepath.SplitList(os.Getenv("NDL_TOKENIZERS"))...)
	if output, err := exec.Command(python, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	folders, _ := filepath.Glob(filepath.Join(out, "*"))
	if len(folders) < 3 {
		t.Fatalf("the peer made %d tokenizers", len(folders))
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) { compareWithPeer(t, folder) })
	}
}

func compareWithPeer(t *testing.T, folder string) {
	tok := load(t, folder)
	for record, err := range records.ReadFile(filepath.Join(folder, "cases.jsonl")) {
		var want struct {
			Text, Broken   string
			Plain, Special []int32
			Pieces         []int
		}
		if err != nil || json.Unmarshal(record.JSON, &want) != nil {
			t.Fatal("reading the cases:", err)
		}
		if got := pieces(tok, want.Text); !slices.Equal(lengths(got), want.Pieces) {
			at := 0
			for at < min(len(got)-1, len(want.Pieces)) && len(got[at]) == want.Pieces[at] {
				at++
			}
			t.Fatalf("%+.60q: piece %d is %+q, want the lengths %v", want.Text, at, got[at:min(at+3, len(got))], want.Pieces[at:min(at+3, len(want.Pieces))])
		}
		if !slices.Equal(tok.Append(tok.Start(), want.Text), want.Plain) {
			t.Fatalf("%+.60q: the plain ids differ", want.Text)
		}
		if !slices.Equal(tok.EncodeSpecial(want.Text), want.Special) {
			t.Fatalf("%+.60q: the ids with special tokens differ", want.Text)
		}
		var alternate []int32
		for pair := range slices.Chunk(want.Special, 2) {
			alternate = append(alternate, pair[0])
		}
		// Hugging Face decodes an added token's é as one byte, which breaks it.
		if got := tok.Decode(alternate); got != want.Broken && !strings.Contains(got, "é 0") {
			t.Fatalf("every other token of %+.60q decodes to %+.60q, want %+.60q", want.Text, got, want.Broken)
		}
	}
}

func pieces(tok *Tokenizer, text string) (all []string) {
	if tok.nfc {
		text = nfc(text)
	}
	for piece := range tok.pieces(text) {
		all = append(all, piece)
	}
	return all
}

func lengths(pieces []string) (all []int) {
	for _, piece := range pieces {
		all = append(all, len(piece))
	}
	return all
}
