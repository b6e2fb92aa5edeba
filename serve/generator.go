package serve

import (
	"context"
	"net/http"
	"slices"

	"github.com/ndlora/ndl/infer"
)

const maxStops, maxStopBytes = 16, 256

// Generator turns prompts into text. Any number of goroutines may use it.
type Generator struct {
	*Language
	engine *infer.Engine
}

// NewGenerator takes an engine and the language of its model.
func NewGenerator(engine *infer.Engine, l *Language) *Generator { return &Generator{l, engine} }

// Job asks for one reply.
type Job struct {
	Adapter   int // an index into the engine's adapters
	Prompt    []int32
	MaxTokens int
	Fit       bool // lower MaxTokens to what the window has left, instead of refusing the job
	Sampling  Sampling
	Variant   int      // tells apart replies that have one seed
	Stop      []string // the reply ends before the first of these
	IgnoreEOS bool

	ScorePrompt bool // report the prompt's tokens too
	Top         int  // how many of the likeliest tokens to list with each
}

// Token is a token of the prompt or the reply.
type Token struct {
	infer.Token
	Bytes  string // its spelling, which may be part of a character
	Prompt bool
	// Text is what the reply grows by, which lags while a character or a stop string may be under way.
	Text string
	// Finish is "stop" or "length" on the reply's last token.
	Finish string
}

// Check returns the error that Generate would refuse a job with.
func (g *Generator) Check(j Job) error {
	window, vocab := g.engine.Window(), g.vocab
	switch unknown := slices.IndexFunc(j.Prompt, func(id int32) bool { return id < 0 || int(id) >= vocab }); {
	case len(j.Prompt) == 0:
		return invalid("prompt", "the prompt is empty: give it some text")
	case unknown >= 0:
		return invalid("prompt", "the prompt holds the token %d: use ids from 0 to %d", j.Prompt[unknown], vocab-1)
	case len(j.Prompt) > window:
		return refuse(http.StatusBadRequest, "context_length_exceeded",
			"the prompt has %d tokens, and the model reads %d at most: shorten it", len(j.Prompt), window)
	case j.MaxTokens > g.room(j) && !j.Fit:
		return refuse(http.StatusBadRequest, "context_length_exceeded",
			"the prompt has %d tokens, and the model reads %d at most: ask for %d more or fewer, not %d",
			len(j.Prompt), window, g.room(j), j.MaxTokens).about("max_tokens")
	case len(j.Stop) > maxStops || slices.ContainsFunc(j.Stop, func(s string) bool { return s == "" || len(s) > maxStopBytes }):
		return invalid("stop", "stop is out of bounds: give up to %d strings of 1 to %d bytes", maxStops, maxStopBytes)
	}
	return j.Sampling.check(vocab)
}

// room is the length of the longest reply. The model never reads its last token.
func (g *Generator) room(j Job) int { return g.engine.Window() + 1 - len(j.Prompt) }

func (g *Generator) limit(j Job) int { return min(j.MaxTokens, g.room(j)) }

// Generate waits for its turn, and calls emit with each token as it comes. The prompt's
// first token has no score. It returns how many of the prompt's tokens were in the cache.
func (g *Generator) Generate(ctx context.Context, j Job, emit func(Token)) (cached int, err error) {
	if err := g.Check(j); err != nil {
		return 0, err
	}
	// The engine must know at once where to stop, and never waits for emit, so each side follows the text.
	ahead, behind := g.follow(j), g.follow(j)
	unscored := 0
	if j.ScorePrompt {
		emit(Token{Token: infer.Token{Candidate: infer.Candidate{ID: j.Prompt[0]}}, Bytes: g.tokenizer.Bytes(j.Prompt[0]), Prompt: true})
		unscored = len(j.Prompt) - 1
	}
	result, err := g.engine.Run(ctx, infer.Request{
		Adapter: j.Adapter, Prompt: j.Prompt, Keep: len(j.Prompt), MaxTokens: g.limit(j), ScorePrompt: j.ScorePrompt, Top: j.Top,
		Sample: j.Sampling.newSampler(j.Prompt, j.Variant),
		Stop: func(id int32) bool {
			_, finish := ahead(id)
			return finish != ""
		},
		Emit: func(scored infer.Token) {
			t := Token{Token: scored, Bytes: g.tokenizer.Bytes(scored.ID), Prompt: unscored > 0}
			if unscored--; !t.Prompt {
				t.Text, t.Finish = behind(t.ID)
			}
			emit(t)
		},
	})
	if err != nil {
		return 0, err
	}
	return result.Cached, nil
}

// follow returns a function that takes a reply's tokens in order, and gives their Text and Finish.
func (g *Generator) follow(j Job) func(id int32) (text, finish string) {
	t, left := newTranscript(g.tokenizer, j.Stop), g.limit(j)
	return func(id int32) (string, string) {
		if !j.IgnoreEOS && slices.Contains(g.ends, id) {
			return t.rest(), "stop"
		}
		text, stopped := t.add(id)
		if left--; stopped {
			return text, "stop"
		} else if left == 0 {
			return text + t.rest(), "length"
		}
		return text, ""
	}
}
