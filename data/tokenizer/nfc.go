package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// normalizable holds the characters that Hugging Face's normalizer knows. It leaves later ones alone.
var normalizable = rangetable.Assigned("9.0.0")

// nfc is Normalization Form C as Hugging Face computes it. norm.NFC differs in its version of
// Unicode and in breaking up runs of over 30 marks, so it only lends its tables and its quick check.
func nfc(s string) string {
	n := norm.NFC.QuickSpanString(s)
	if n == len(s) {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	var marks []mark
	for ; n < len(s); n = norm.NFC.QuickSpanString(s) {
		out.WriteString(s[:n])
		s = s[n:]
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError {
			out.WriteString(s[:size])
			s = s[size:]
			continue
		}
		for size < len(s) {
			next := norm.NFC.PropertiesString(s[size:])
			if next.BoundaryBefore() {
				break
			}
			size += next.Size()
		}
		marks = decompose(marks[:0], s[:size])
		for _, m := range compose(marks) {
			out.WriteRune(m.r)
		}
		s = s[size:]
	}
	out.WriteString(s)
	return out.String()
}

// mark is a character with its combining class, which is 0 for a starter.
type mark struct {
	r     rune
	class uint8
}

// decompose appends the canonical decomposition of s, in canonical order.
func decompose(marks []mark, s string) []mark {
	for _, r := range s {
		if !unicode.Is(normalizable, r) {
			marks = append(marks, mark{r, 0})
			continue
		}
		parts := norm.NFD.String(string(r))
		for i, part := range parts {
			marks = append(marks, mark{part, norm.NFD.PropertiesString(parts[i:]).CCC()})
		}
	}
	for start, i := 0, 0; i <= len(marks); i++ {
		if i == len(marks) || marks[i].class == 0 {
			slices.SortStableFunc(marks[start:i], func(a, b mark) int { return cmp.Compare(a.class, b.class) })
			start = i + 1
		}
	}
	return marks
}

// compose joins each character to the last starter, in place, where nothing between them blocks it.
func compose(marks []mark) []mark {
	out, starter := marks[:0], -1
	for _, m := range marks {
		if last := len(out) - 1; starter >= 0 && (last == starter || out[last].class < m.class) {
			if r, ok := composite(out[starter].r, m.r); ok {
				out[starter].r = r
				continue
			}
		}
		if m.class == 0 {
			starter = len(out)
		}
		out = append(out, m)
	}
	return out
}

func composite(a, b rune) (rune, bool) {
	pair := string([]rune{a, b})
	joined := norm.NFC.String(pair)
	r, size := utf8.DecodeRuneInString(joined)
	// norm looks pairs up by their low 16 bits, so its answer is checked by taking it apart.
	return r, size == len(joined) && unicode.Is(normalizable, r) && norm.NFD.String(joined) == norm.NFD.String(pair)
}
