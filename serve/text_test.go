package serve

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/internal/fixture"
)

func TestNoPartOfAStopStringEscapes(t *testing.T) {
	tok, err := tokenizer.Load(fixture.Path(t, "models/tiny-llama"))
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(2, 2))
	some := func(n int) (text string) {
		for range n {
			text += []string{"t", "h", "e", " the", "é", "光", "\n"}[random.IntN(7)]
		}
		return text
	}
	for range 2000 {
		text, stop := some(20), some(1+random.IntN(3))
		want, _, wantStop := strings.Cut(text, stop)
		transcript, got, stopped := newTranscript(tok, []string{"never", stop}), "", false
		for ids := tok.Encode(text); len(ids) > 0 && !stopped; ids = ids[1:] {
			var piece string
			if piece, stopped = transcript.add(ids[0]); !utf8.ValidString(piece) {
				t.Fatalf("%q has the piece %q", text, piece)
			}
			got += piece
		}
		if !stopped {
			got += transcript.rest()
		}
		if got != want || stopped != wantStop {
			t.Fatalf("%q up to %q is %q, want %q", text, stop, got, want)
		}
	}
}
