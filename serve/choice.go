package serve

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// choice is one of the replies that a request asks for.
type choice struct {
	index  int
	model  string
	prompt prompt
	job    Job

	generated, cached int // tokens
}

// part is some of a choice: a chunk of a stream, or else the whole.
type part struct {
	*choice
	opening bool // it has no more than the speaker's role
	text    string
	tokens  []scored
	finish  string
}

// scored is a token as the API reports it.
type scored struct {
	candidate
	unscored     bool // nothing predicts a prompt's first token
	offset       int  // in characters, from the start of the prompt
	top          []candidate
	disagreement float32
}

type candidate struct {
	bytes   string
	logProb float32
}

// run generates the choice, and sends it in parts if the request is for a stream.
func (c *choice) run(ctx context.Context, g *Generator, q *request, send func(part)) (err error) {
	var text strings.Builder
	if q.echo {
		text.WriteString(c.prompt.text)
	}
	p := part{choice: c}
	flush := func() {
		p.text = text.String()
		send(p)
		p = part{choice: c}
		text.Reset()
	}
	seen, offset := 0, 0
	c.cached, err = g.Generate(ctx, c.job, func(t Token) {
		if !t.Prompt {
			if c.generated++; c.generated == 1 {
				offset = utf8.RuneCountInString(c.prompt.text)
			}
		}
		if q.logprobs || q.disagreement {
			p.tokens = append(p.tokens, g.score(t, offset, t.Prompt && seen == 0))
		}
		if t.Prompt && seen >= c.prompt.start || !t.Prompt && !g.tokenizer.Special(t.ID) {
			offset += characters(t.Bytes)
		}
		seen++
		text.WriteString(t.Text)
		if p.finish = t.Finish; t.Finish != "" || q.stream && !t.Prompt && text.Len()+len(p.tokens) > 0 {
			flush()
		}
	})
	if err == nil && c.generated == 0 {
		p.finish = "length"
		flush()
	}
	return err
}

// characters counts those that begin within some bytes of UTF-8.
func characters(bytes string) (n int) {
	for i := range len(bytes) {
		if utf8.RuneStart(bytes[i]) {
			n++
		}
	}
	return n
}

func (g *Generator) score(t Token, offset int, first bool) scored {
	s := scored{candidate: candidate{t.Bytes, t.LogProb}, unscored: first, offset: offset, disagreement: t.Disagreement}
	for _, other := range t.Top {
		s.top = append(s.top, candidate{g.tokenizer.Bytes(other.ID), other.LogProb})
		if other.ID == t.ID { // to the last bit, since clients compare the two to learn whether a token was the likeliest
			s.logProb = other.LogProb
		}
	}
	return s
}

// spell writes a token that is only part of a character as OpenAI does.
func spell(bytes string) string {
	if utf8.ValidString(bytes) {
		return bytes
	}
	spelling := []byte("bytes:")
	for i := range len(bytes) {
		spelling = fmt.Appendf(spelling, `\x%02x`, bytes[i])
	}
	return string(spelling)
}

// choiceHead is what a choice looks like at both endpoints.
type choiceHead struct {
	Index        int            `json:"index"`
	FinishReason *string        `json:"finish_reason"`
	Model        string         `json:"model,omitempty"`
	Disagreement []disagreement `json:"disagreement,omitempty"`
}

type disagreement struct {
	Token string   `json:"token"`
	Value *float32 `json:"value"`
}

func (p part) head(q *request) choiceHead {
	h := choiceHead{Index: p.index, FinishReason: orNull(p.finish)}
	if q.model == Auto {
		h.Model = p.model
	}
	if q.disagreement {
		for _, t := range p.tokens {
			d := disagreement{Token: spell(t.bytes)}
			if !t.unscored {
				d.Value = &t.disagreement
			}
			h.Disagreement = append(h.Disagreement, d)
		}
	}
	return h
}

// usage counts each prompt once, however many choices it has.
type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

func count(choices []*choice, n int) *usage {
	var u usage
	for i, c := range choices {
		if u.Completion += c.generated; i%n == 0 {
			u.Prompt += len(c.job.Prompt)
			u.Details.Cached += slices.MinFunc(choices[i:i+n], func(a, b *choice) int { return cmp.Compare(a.cached, b.cached) }).cached
		}
	}
	u.Total = u.Prompt + u.Completion
	return &u
}
