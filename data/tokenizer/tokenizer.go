package tokenizer

import (
	"slices"
	"strings"
	"sync"
)

// Tokenizer turns text into ids and back. It is safe for concurrent use.
type Tokenizer struct {
	spellings []string // the bytes of each id
	special   map[int32]bool
	added     map[string]int32
	start     []int32
	roles     map[string]string // such as "eos_token", to their spellings

	raw, normalized addedSet // added tokens, matched before and after normalizing
	specials        addedSet
	joined          map[[2]rune]bool // neighbours within an added token
	nfc, digits     bool
	split           splitter

	byteIDs [256]int32 // -1 where the vocabulary lacks the byte
	table   mergeTable
	whole   map[string]int32 // with ignore_merges, the pieces that are tokens as they stand
	mergers sync.Pool
}

// Encode gives the ids of plain text: what spells a special token stays text, and no start
// token is added.
func (t *Tokenizer) Encode(text string) []int32 {
	return t.Append(make([]int32, 0, len(text)/4+4), text)
}

// Append is Encode onto the end of ids.
func (t *Tokenizer) Append(ids []int32, text string) []int32 {
	return t.encode(ids, text, false)
}

// EncodeSpecial is Encode, but recognises special tokens. It is for text that the caller trusts.
func (t *Tokenizer) EncodeSpecial(text string) []int32 {
	return t.encode(nil, text, true)
}

func (t *Tokenizer) encode(ids []int32, text string, special bool) []int32 {
	m := t.mergers.Get().(*merger)
	defer t.mergers.Put(m)
	return t.aroundAdded(ids, text, &t.raw, special, func(ids []int32, text string) []int32 {
		if t.nfc {
			text = nfc(text)
		}
		return t.aroundAdded(ids, text, &t.normalized, special, m.appendText)
	})
}

// aroundAdded appends the added tokens of set that text holds, and leaves the text around them to rest.
func (t *Tokenizer) aroundAdded(ids []int32, text string, set *addedSet, special bool, rest func([]int32, string) []int32) []int32 {
	for from := 0; ; {
		start, end, id := set.find(text, from)
		switch {
		case start == len(text):
			return rest(ids, text)
		case t.special[id] && !special:
			from = end
		default:
			ids = append(rest(ids, text[:start]), id)
			text, from = text[end:], 0
		}
	}
}

func (m *merger) appendText(ids []int32, text string) []int32 {
	for piece := range m.pieces(text) {
		ids = m.appendPiece(ids, piece)
	}
	return ids
}

// FindSpecial gives the first place where text spells a special token, or a start of -1.
func (t *Tokenizer) FindSpecial(text string) (start, end int, id int32) {
	if start, end, id = t.specials.find(text, 0); start == len(text) {
		return -1, -1, -1
	}
	return start, end, id
}

// Start gives the tokens that the tokenizer puts before a text: none, or a start token.
func (t *Tokenizer) Start() []int32 { return slices.Clone(t.start) }

// Roles maps names such as "eos_token" to their spellings in tokenizer_config.json.
// The caller must not change it.
func (t *Tokenizer) Roles() map[string]string { return t.roles }

// EOS is the id of the eos_token, or -1 if the model names none.
func (t *Tokenizer) EOS() int32 { return t.ID(t.roles["eos_token"]) }

// BOS is the id of the bos_token, or -1 if the model names none. See Start for whether it is used.
func (t *Tokenizer) BOS() int32 { return t.ID(t.roles["bos_token"]) }

// ID finds the token with exactly these bytes, or returns -1.
func (t *Tokenizer) ID(spelling string) int32 {
	if id, ok := t.added[spelling]; ok {
		return id
	}
	if spelling == "" {
		return -1
	}
	return int32(slices.Index(t.spellings, spelling))
}

// Size is one more than the highest id. A model's vocab_size may be larger.
func (t *Tokenizer) Size() int { return len(t.spellings) }

// Special reports whether id is a special token, which decoded text usually leaves out.
func (t *Tokenizer) Special(id int32) bool { return t.special[id] }

// Bytes gives a token's bytes, which may be part of a character. An id without a token has none.
func (t *Tokenizer) Bytes(id int32) string {
	if id < 0 || int(id) >= len(t.spellings) {
		return ""
	}
	return t.spellings[id]
}

// Decode gives the text of ids, special tokens included. Broken characters become U+FFFD.
func (t *Tokenizer) Decode(ids []int32) string {
	var text strings.Builder
	decoder := t.NewDecoder()
	for _, id := range ids {
		text.WriteString(decoder.Next(id))
	}
	return text.String() + decoder.Flush()
}
