package infer

import (
	"errors"
	"fmt"
	"slices"
)

// Request is a prompt and what to do with it: score it, score continuations of it, generate
// one, or several of these at once. The engine reads its slices until Run returns.
type Request struct {
	Adapter int // an index into the engine's adapters
	Prompt  []int32
	// Keep is how many leading tokens of Prompt later requests are likely to begin with too.
	// Their keys and values stay in the cache for as long as there is room.
	Keep int

	ScorePrompt bool     // score each token of Prompt but the first
	Choices     []Choice // continuations to score
	MaxTokens   int      // to generate
	Top         int      // how many of the likeliest tokens to list with each Token

	// Sample picks the next token, and may overwrite the logits. Nil picks the likeliest.
	// Stop reports whether a generated token is the last. The whole batch waits for these two.
	Sample func(logits []float32) int32
	Stop   func(id int32) bool
	// Emit gets the prompt's scored tokens and then the reply's, as they come, on the goroutine
	// that called Run. It may block.
	Emit func(Token)

	// States gets the streams' final states, P·d values a token and some tokens a call, on the
	// goroutine that called Run: of the prompt from position StatesFrom on, then of each choice
	// and of the reply, without their last tokens, which the model never reads.
	States     func([]float32)
	StatesFrom int
	// Corrupt says whether one stream's final state at a position is to be replaced by another's.
	Corrupt func(position int) (stream, by int, replace bool)
}

// Choice is a continuation of the prompt.
type Choice struct {
	IDs   []int32
	Given int // leading tokens that are read but not scored
}

// Result is what the model made of a Request.
type Result struct {
	Prompt  []Token // with ScorePrompt, from the second token on
	Choices [][]Token
	Reply   []Token
	Stopped bool // whether Stop ended the reply, and not MaxTokens
	Cached  int  // leading tokens of the prompt that another request had computed
}

// Token is a token that was scored or generated.
type Token struct {
	Candidate
	Greedy       bool    // whether it was the likeliest
	Disagreement float32 // of the streams that predicted it, as in model.Prediction
	Top          []Candidate
}

// Candidate is a token and its log-probability under the model's own logits.
type Candidate struct {
	ID      int32
	LogProb float32
}

// ErrRequest is wrapped by the errors that are a request's own fault.
var ErrRequest = errors.New("bad request")

func (e *Engine) check(r *Request) error {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", ErrRequest, fmt.Sprintf(format, args...))
	}
	longest, texts := r.MaxTokens, [][]int32{r.Prompt}
	for i, c := range r.Choices {
		if c.Given < 0 || c.Given >= len(c.IDs) {
			return refuse("choice %d has no token to score", i+1)
		}
		longest, texts = max(longest, len(c.IDs)), append(texts, c.IDs)
	}
	for _, ids := range texts {
		if i := slices.IndexFunc(ids, func(id int32) bool { return id < 0 || int(id) >= e.vocab }); i >= 0 {
			return refuse("token %d is not among the model's %d", ids[i], e.vocab)
		}
	}
	switch {
	case r.Adapter < 0 || r.Adapter >= len(e.lanes):
		return refuse("there is no adapter %d", r.Adapter)
	case len(r.Prompt) == 0:
		return refuse("the prompt is empty")
	case min(r.MaxTokens, r.Top, r.Keep, r.StatesFrom) < 0:
		return refuse("a count is negative")
	case longest > e.room.Positions+1-len(r.Prompt) || len(r.Prompt) > e.room.Positions:
		return refuse("a prompt of %d tokens and %d more do not fit the window of %d: shorten either", len(r.Prompt), longest, e.room.Positions)
	case r.slots() > e.room.Slots:
		return refuse("the prompt and its continuations have %d tokens in all, and the cache holds %d: use fewer", r.slots(), e.room.Slots)
	}
	return nil
}

// slots is how many tokens the model reads at most.
func (r *Request) slots() int {
	n := len(r.Prompt) + max(r.MaxTokens-1, 0)
	for _, c := range r.Choices {
		n += len(c.IDs) - 1
	}
	return n
}

// reusable is how many leading tokens of the prompt need no output.
func (r *Request) reusable() int {
	switch {
	case r.ScorePrompt:
		return 0
	case r.States != nil:
		return min(r.StatesFrom, len(r.Prompt)-1)
	}
	return len(r.Prompt) - 1
}
