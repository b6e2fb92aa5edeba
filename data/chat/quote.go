package chat

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A template joins its own text and the user's into one string. To tell them apart afterwards,
// the user's is quoted first: a mark goes before everything in it that spells a special token
// or a turn's border. The marks are noncharacters, which Unicode sets aside for such uses.
const (
	mark        = "\ufdd0"
	literalMark = mark + "\ufdd1" // stands for a mark that the user wrote
)

var unquote = strings.NewReplacer(literalMark, mark, mark, "").Replace

func (t *Template) quote(text string) string {
	text = strings.ReplaceAll(text, mark, literalMark)
	var places []int
	for _, find := range []finder{t.findSpecial, finding(t.turn.open), finding(t.turn.close)} {
		for from := 0; ; {
			start, _ := find(text[from:])
			if start < 0 {
				break
			}
			places = append(places, from+start)
			_, size := utf8.DecodeRuneInString(text[from+start:])
			from += start + size // matches may overlap
		}
	}
	slices.Sort(places)
	var quoted strings.Builder
	from := 0
	for _, place := range slices.Compact(places) {
		quoted.WriteString(text[from:place] + mark)
		from = place
	}
	return quoted.String() + text[from:]
}

// A finder gives the first match in a text, or a start of -1.
type finder func(text string) (start, end int)

func finding(want string) finder {
	return func(text string) (start, end int) {
		if start = strings.Index(text, want); want == "" {
			return -1, -1
		}
		return start, start + len(want)
	}
}

func (t *Template) findSpecial(text string) (start, end int) {
	start, end, _ = t.tokenizer.FindSpecial(text)
	return start, end
}

// own finds the first match in text[from:] that the template wrote.
func own(find finder, text string, from int) (start, end int) {
	for {
		if start, end = find(text[from:]); start < 0 {
			return -1, -1
		}
		if !strings.HasSuffix(text[:from+start], mark) {
			return from + start, from + end
		}
		from += start + 1
	}
}

// encode takes quoted text.
func (t *Template) encode(text string) (ids []int32) {
	for {
		start, end := own(t.findSpecial, text, 0)
		if start < 0 {
			return t.tokenizer.Append(ids, unquote(text))
		}
		ids = append(t.tokenizer.Append(ids, unquote(text[:start])), t.tokenizer.ID(text[start:end]))
		text = text[end:]
	}
}
