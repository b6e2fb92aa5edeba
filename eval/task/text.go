package task

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// The rules in this file give the results of lm-evaluation-harness's, down to Python's ideas
// of a space, a word and lower case.

func isSpace(c rune) bool { return unicode.IsSpace(c) || 0x1c <= c && c <= 0x1f }

// Cut ends a reply before the first of the task's stops, and reports whether it holds one.
func (d *Definition) Cut(reply string) (before string, stopped bool) {
	before = reply
	for _, stop := range d.Stop {
		before, _, _ = strings.Cut(before, stop)
	}
	return before, len(before) < len(reply)
}

// Matches reports whether a reply is one of the answers, but for case, punctuation and articles.
func (d *Definition) Matches(reply string, answers []string) bool {
	reply = d.normalize(strings.TrimFunc(reply, isSpace))
	return slices.ContainsFunc(answers, func(answer string) bool { return d.normalize(answer) == reply })
}

var wordAndSpace = regexp.MustCompile(`[\pL\pN_]+ `)

func (d *Definition) normalize(text string) string {
	if !d.KeepArticles {
		text = wordAndSpace.ReplaceAllStringFunc(text, func(word string) string {
			if slices.Contains([]string{"The ", "the ", "An ", "an ", "A ", "a "}, word) {
				return ""
			}
			return word
		})
	}
	return strings.Map(func(c rune) rune {
		if c < unicode.MaxASCII && (unicode.IsPunct(c) || unicode.IsSymbol(c)) {
			return -1
		}
		return c
	}, cases.Lower(language.Und).String(text))
}

// Verdict reads a judge's reply. It is 0 for Yes and 1 for No, as in Item.Choices.
func Verdict(reply string) (choice int, read bool) {
	yes, no := strings.Contains(reply, "Yes"), strings.Contains(reply, "No")
	if no {
		choice = 1
	}
	return choice, yes != no
}

// Text is what a Perplexity task's model reads of an item.
func (d *Definition) Text(item Item) string {
	if d.Detokenize {
		return detokenize(item.Prompt)
	}
	return item.Prompt
}

var (
	slashedDigit = regexp.MustCompile(`/' [0-9]/`)
	enclosures   = []*regexp.Regexp{
		regexp.MustCompile(`\([^)]*\)`), regexp.MustCompile(`\[[^\]]*\]`), regexp.MustCompile(`\{[^}]*\}`),
		regexp.MustCompile(`"[^"]*"`), regexp.MustCompile(`'[^']*'`),
	}
)

// detokenize takes out the spaces that Wikitext put around punctuation.
func detokenize(text string) string {
	replace := func(pairs ...string) {
		for pair := range slices.Chunk(pairs, 2) {
			text = strings.ReplaceAll(text, pair[0], pair[1])
		}
	}
	replace("s '", "s'")
	text = slashedDigit.ReplaceAllLiteralString(text, "/'[0-9]/")
	for _, mark := range []string{"-", ",", "."} {
		replace(" @"+mark+"@ ", mark)
	}
	for _, mark := range []string{":", ";", ".", "!", "?", ","} {
		replace(" "+mark+" ", mark+" ")
	}
	for _, enclosure := range enclosures {
		text = enclosure.ReplaceAllStringFunc(text, func(s string) string {
			return s[:1] + strings.TrimFunc(s[1:len(s)-1], isSpace) + s[len(s)-1:]
		})
	}
	replace("= = = =", "====", "= = =", "===", "= =", "==", " ° ", "°", " \n", "\n", "\n ", "\n", " N ", " 1 ", " 's", "'s")
	return text
}
