package serve

import (
	"strings"

	"github.com/ndlora/ndl/data/tokenizer"
)

// transcript turns a reply's tokens into text. It ends before the first stop string, and
// holds back whatever might be the start of one.
type transcript struct {
	tokenizer *tokenizer.Tokenizer
	decoder   *tokenizer.Decoder
	stops     []string
	held      string
}

func newTranscript(t *tokenizer.Tokenizer, stops []string) *transcript {
	return &transcript{tokenizer: t, decoder: t.NewDecoder(), stops: stops}
}

// add returns the text that a token makes final. Special tokens have none.
func (t *transcript) add(id int32) (text string, stopped bool) {
	if t.tokenizer.Special(id) {
		return "", false
	}
	text = t.held + t.decoder.Next(id)
	end := len(text)
	for _, stop := range t.stops {
		if i := strings.Index(text, stop); i >= 0 {
			end, stopped = min(end, i), true
		}
	}
	if stopped {
		return text[:end], true
	}
	for _, stop := range t.stops {
		for i := max(0, len(text)-len(stop)); i < end; i++ {
			if strings.HasPrefix(stop, text[i:]) {
				end = i
			}
		}
	}
	t.held = text[end:]
	return text[:end], false
}

// rest is what was held back, when a reply ends without a stop string.
func (t *transcript) rest() string { return t.held + t.decoder.Flush() }
