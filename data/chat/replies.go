package chat

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/packed"
)

// turn is how a template borders a reply. Few templates mark their replies, and some rewrite
// earlier ones as a conversation grows, so the borders are what can be relied on.
type turn struct {
	open, close string
	// ended says that close is part of the reply. Otherwise it is the start of the next turn.
	ended bool
}

// probe learns the borders from what the template makes of a known conversation.
func (t *Template) probe() (turn, error) {
	const question, reply, next = "⟦1⟧", "⟦2⟧", "⟦3⟧"
	messages := []Message{{"user", question}, {"assistant", reply}, {"user", next}}
	var err error
	after := func(content string, n int, cue bool) string {
		text, _, failure := t.render(Of(messages[:n]...), cue)
		err = errors.Join(err, failure)
		_, rest, _ := strings.Cut(text, content)
		return rest
	}
	toReply, _, shown := strings.Cut(after(question, 3, false), reply)
	toNext, _, _ := strings.Cut(after(reply, 3, false), next)

	open := commonPrefix(toReply, after(question, 1, true))
	open = open[len(commonPrefix(open, after(question, 1, false))):]
	if strings.TrimSpace(open) == "" { // the template has no cue: the question's end is one
		open = toReply
	}
	found := turn{open: strings.TrimLeft(strings.TrimRight(open, " "), " \n"), close: strings.TrimSpace(commonPrefix(toNext, after(reply, 2, false)))}
	if _, end := t.findSpecial(found.close); end > 0 {
		found.close = found.close[:end]
	}
	if found.ended = found.close != ""; !found.ended {
		found.close = strings.TrimSpace(toNext)
	}
	if err != nil {
		return turn{}, err
	}
	if !shown || found.open == "" || found.close == "" {
		return turn{}, errors.New("the chat template does not show where a reply starts and ends: use one that marks each turn")
	}
	return found, nil
}

func commonPrefix(a, b string) string {
	for i, r := range a {
		if other, _ := utf8.DecodeRuneInString(b[i:]); other != r {
			return a[:i]
		}
	}
	return a
}

// Tokens gives a conversation as training takes it. All is packed.Given but the replies, each
// with the token that ends it. A reply with "weight": 0 or "train": false is given too.
func (t *Template) Tokens(c Conversation) ([]packed.Token, error) {
	if t.turnErr != nil {
		return nil, t.turnErr
	}
	text, replies, err := t.render(c, false)
	if err != nil {
		return nil, err
	}
	var parts []string // given and learned by turns
	kept, from := 0, 0
	for i, learn := range replies {
		_, start := own(finding(t.turn.open), text, from)
		if start < 0 {
			return nil, fmt.Errorf("the chat template shows %d of the %d replies: check the order of the roles", i, len(replies))
		}
		from = t.endOfReply(text, start)
		if learn {
			parts, kept = append(parts, unquote(text[kept:start]), unquote(text[start:from])), from
		}
	}
	if _, end := own(finding(t.turn.open), text, from); end >= 0 && strings.TrimSpace(text[end:]) != "" {
		return nil, fmt.Errorf("the chat template writes %q before more than the replies, so they cannot be told apart: let user and assistant take turns", t.turn.open)
	}
	return Mark(t.tokenizer, t.encode(text), parts...), nil
}

func (t *Template) endOfReply(text string, from int) int {
	start, end := own(finding(t.turn.close), text, from)
	if start < 0 {
		start, end = len(text), len(text)
	}
	if !t.turn.ended {
		end = start
	}
	if next, _ := own(finding(t.turn.open), text[:end], from); next >= 0 { // a reply follows a reply
		return next
	}
	return end
}

// Mark flags the ids of a text that starts with parts, which are given and learned by turns.
// A token that holds any of a learned part is a target; all others are packed.Given.
func Mark(t *tokenizer.Tokenizer, ids []int32, parts ...string) []packed.Token {
	tokens := make([]packed.Token, len(ids))
	for i, id := range ids {
		tokens[i] = packed.Token(id) | packed.Given
	}
	next, covered, end := 0, 0, 0 // the tokens before next spell covered bytes
	for p, part := range parts {
		start := end
		// A part is measured by its tokens, because normalizing changes its length.
		for _, id := range t.Encode(part) {
			end += len(t.Bytes(id))
		}
		learned := p%2 == 1 && end > start
		if learned && covered > start {
			tokens[next-1] &^= packed.Given
		}
		for ; next < len(ids) && covered < end; next++ {
			if covered += len(t.Bytes(ids[next])); learned {
				tokens[next] &^= packed.Given
			}
		}
	}
	return tokens
}
