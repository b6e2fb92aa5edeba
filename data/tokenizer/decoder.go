package tokenizer

import (
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Decoder turns ids into text one at a time. Its outputs, joined, are those of Decode.
type Decoder struct {
	tokenizer *Tokenizer
	pending   string // the start of a character
}

// NewDecoder starts a text.
func (t *Tokenizer) NewDecoder() *Decoder { return &Decoder{tokenizer: t} }

// Next gives the text that id completes, which is empty while a character is unfinished.
func (d *Decoder) Next(id int32) string {
	text := d.pending + d.tokenizer.Bytes(id)
	whole := len(text)
	for i := max(0, len(text)-utf8.UTFMax+1); i < len(text); i++ {
		if !utf8.FullRuneInString(text[i:]) {
			whole = i
			break
		}
	}
	d.pending = text[whole:]
	return replaceBroken(text[:whole])
}

// Flush ends the text, and gives U+FFFD if it ends within a character.
func (d *Decoder) Flush() string {
	text := replaceBroken(d.pending)
	d.pending = ""
	return text
}

// replaceBroken puts one U+FFFD for each broken character, as the Unicode standard advises.
func replaceBroken(text string) string {
	if !utf8.ValidString(text) {
		text, _ = unicode.UTF8.NewDecoder().String(text) // it replaces, and never fails
	}
	return text
}
