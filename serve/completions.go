package serve

import (
	"bytes"
	"encoding/json"
	"slices"
)

// completions is POST /v1/completions.
type completions struct{}

func (completions) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (completions) parse(s *Server, body []byte) (*request, error) {
	var (
		prompts                json.RawMessage
		maxTokens, top, bestOf *int
		special                bool
	)
	q := &request{job: Job{MaxTokens: 16, Fit: true}}
	err := q.params(params{
		"prompt": &prompts, "max_tokens": &maxTokens, "logprobs": &top, "echo": &q.echo, "best_of": &bestOf,
		"suffix": only{`""`}, "parse_special": &special,
	}).read(body, "")
	if err != nil {
		return nil, err
	}
	if bestOf != nil && *bestOf != q.n {
		return nil, invalid("best_of", "ndl does not rank replies: leave best_of out, and ask for n with logprobs")
	}
	q.logprobs = top != nil
	q.job.ScorePrompt = q.echo && (q.logprobs || q.disagreement)

	var texts oneOrMany[string]
	var lists oneOrMany[[]int32]
	if json.Unmarshal(prompts, &texts) != nil {
		if texts = nil; bytes.Contains(prompts, []byte("null")) || json.Unmarshal(prompts, &lists) != nil { // null would pass as token 0
			lists = nil
		}
	}
	if count := len(texts) + len(lists); count == 0 || count > s.Queue {
		return nil, invalid("prompt", "prompt must be a string, a list of token ids, or a list of 1 to %d of either", s.Queue)
	}
	for _, text := range texts {
		p := prompt{ids: s.generator.Encode(text, special), text: text}
		if !special {
			p.start = len(s.generator.tokenizer.Start())
		}
		q.prompts = append(q.prompts, p)
	}
	for _, ids := range lists {
		q.prompts = append(q.prompts, prompt{ids: ids, text: s.generator.tokenizer.Decode(ids)})
	}
	return q, q.setCounts(maxTokens, top, "logprobs")
}

type textLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []*float32           `json:"token_logprobs"`
	TopLogprobs   []map[string]float32 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

func (completions) render(q *request, p part) any {
	choice := struct {
		choiceHead
		Text     string        `json:"text"`
		Logprobs *textLogprobs `json:"logprobs"`
	}{choiceHead: p.head(q), Text: p.text}
	if !q.logprobs {
		return choice
	}
	n := len(p.tokens)
	l := &textLogprobs{make([]string, n), make([]*float32, n), make([]map[string]float32, n), make([]int, n)}
	for i, t := range p.tokens {
		l.Tokens[i], l.TextOffset[i] = spell(t.bytes), t.offset
		if t.unscored {
			continue
		}
		// Where two ids are spelled alike, the likelier is written last.
		l.TokenLogprobs[i], l.TopLogprobs[i] = &t.logProb, map[string]float32{spell(t.bytes): t.logProb}
		for _, other := range slices.Backward(t.top) {
			l.TopLogprobs[i][spell(other.bytes)] = other.logProb
		}
	}
	choice.Logprobs = l
	return choice
}
