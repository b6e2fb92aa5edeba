package tokenizer

import (
	"iter"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// class is what a splitter sees of a character.
type class uint8

const (
	other class = iota
	letter
	number
	space
	end // of the text

	// digit is a flag beside the class. The Digits step and the regular expressions
	// follow different versions of Unicode, so digits and numbers are not the same set.
	digit class = 8
)

// classes come from tables of our own because Go's follow yet another version.
var classes [unicode.MaxRune + 1]class

var fillClasses = sync.OnceFunc(func() {
	for c, ranges := range map[class][][2]rune{letter: letters, number: numbers, space: spaces, digit: digits} {
		for _, span := range ranges {
			for r := span[0]; r <= span[1]; r++ {
				classes[r] |= c
			}
		}
	}
})

// classAt gives the class and the length in bytes of the character at s[i].
func classAt(s string, i int) (class, int) {
	if i >= len(s) {
		return end, 0
	}
	r, size := utf8.DecodeRuneInString(s[i:])
	return classes[r] &^ digit, size
}

// skip passes the characters of class c from s[i] on.
func skip(s string, i int, c class) int {
	for i < len(s) {
		r, size := rune(s[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRuneInString(s[i:])
		}
		if classes[r]&^digit != c {
			break
		}
		i += size
	}
	return i
}

// pieces yields the stretches of text that no merge crosses.
func (t *Tokenizer) pieces(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			part := rest
			if t.digits {
				part = rest[:splitDigits(rest)]
			}
			for rest = rest[len(part):]; part != ""; {
				n := t.split(part)
				if !yield(part[:n]) {
					return
				}
				part = part[n:]
			}
		}
	}
}

// A splitter gives the length of the first piece of a text that is not empty.
type splitter func(s string) int

const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	qwenPattern   = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

var splitters = map[string]splitter{
	gpt2Pattern:   splitGPT2,
	qwenPattern:   func(s string) int { return splitQwen(s, 1) },
	llama3Pattern: func(s string) int { return splitQwen(s, 3) },
}

var contractions = []string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}

func splitGPT2(s string) int {
	if s[0] == '\'' {
		for _, c := range contractions {
			if strings.HasPrefix(s, c) {
				return len(c)
			}
		}
	}
	start := 0
	if s[0] == ' ' {
		start = 1
	}
	if c, size := classAt(s, start); c != space && c != end {
		return skip(s, start+size, c)
	}
	return leaveLastSpace(s, skip(s, 0, space))
}

// splitQwen also serves Llama 3, which differs only in how many numerals make a piece.
func splitQwen(s string, numerals int) int {
	if s[0] == '\'' {
		if strings.HasPrefix(s, "'ſ") { // the long s folds to s
			return len("'ſ")
		}
		for _, c := range contractions {
			if len(s) >= len(c) && strings.EqualFold(s[:len(c)], c) {
				return len(c)
			}
		}
	}
	first, i := classAt(s, 0)
	second, size := classAt(s, i)
	switch {
	case first == number:
		for ; numerals > 1 && second == number; numerals-- {
			i += size
			second, size = classAt(s, i)
		}
		return i
	case first == letter, second == letter && !isNewline(s[0]):
		return skip(s, i, letter)
	case first == other, second == other && s[0] == ' ':
		for i = skip(s, i, other); i < len(s) && isNewline(s[i]); {
			i++
		}
		return i
	}
	i = skip(s, i, space)
	if last := strings.LastIndexAny(s[:i], "\r\n"); last >= 0 {
		return last + 1
	}
	return leaveLastSpace(s, i)
}

func isNewline(b byte) bool { return b == '\n' || b == '\r' }

// leaveLastSpace is `\s+(?!\S)|\s+` on a run of n bytes of space: the last goes with the next word.
func leaveLastSpace(s string, n int) int {
	if _, last := utf8.DecodeLastRuneInString(s[:n]); n < len(s) && last < n {
		return n - last
	}
	return n
}

// splitDigits is the Digits step: a digit stands alone, and what lies between digits stays whole.
func splitDigits(s string) int {
	for i, r := range s {
		if classes[r]&digit != 0 {
			if i == 0 {
				return utf8.RuneLen(r)
			}
			return i
		}
	}
	return len(s)
}

// Cut finds the last place where text can be cut, whatever follows it, so that the two sides
// encoded apart give the ids of the whole. It returns 0 if there is none.
func (t *Tokenizer) Cut(text string) int {
	for i := len(text); i > 0; {
		left, size := utf8.DecodeLastRuneInString(text[:i])
		right, _ := utf8.DecodeRuneInString(text[i:])
		before, after := classes[left]&^digit, classes[right]&^digit
		// No piece runs on from a letter or number into another class, nor from any ink into a blank.
		ends := (before == letter || before == number) && after != before || before != space && right == ' '
		if ends && stable(left) && stable(right) && !t.joined[[2]rune{left, right}] {
			return i
		}
		i -= size
	}
	return 0
}

// stable reports that r is a whole character which normalizing keeps, and keeps apart from the one before.
func stable(r rune) bool {
	s := string(r)
	return r != utf8.RuneError && norm.NFC.PropertiesString(s).BoundaryBefore() && norm.NFC.IsNormalString(s)
}
