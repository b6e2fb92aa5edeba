package eval

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/infer"
)

// asker turns one row into requests.
type asker struct {
	*Evaluator
	ctx     context.Context
	engine  *infer.Engine
	states  func([]float32)                                   // or nil
	corrupt func(position int) (stream, by int, replace bool) // or nil

	lead      []int32 // the tokens of the instruction and the shots
	truncated bool
}

// encode gives a text's tokens, after the start token if the model has one.
func (e *Evaluator) encode(text string) []int32 {
	return e.tokenizer.Append(slices.Clone(e.tokenizer.Start()), text)
}

func (e *Evaluator) encodeLead(text string) []int32 {
	ids, ok := e.leads.Load(text)
	if !ok {
		ids, _ = e.leads.LoadOrStore(text, e.encode(text))
	}
	return ids.([]int32)
}

// split finds the tokens of a pair. The context is tokenized alone, and the continuation is
// what the whole has beyond that many tokens.
func (a *asker) split(p task.Pair) (context, continuation []int32, err error) {
	context, whole := a.encode(p.Context), a.encode(p.Context+p.Continuation)
	if len(context) == 0 || len(whole) <= len(context) {
		return nil, nil, fmt.Errorf("the choice %q adds no token to a prompt of %d: it needs a token of its own, and one before it", p.Continuation, len(context))
	}
	if continuation = whole[len(context):]; len(continuation) > a.MaxLength {
		return nil, nil, fmt.Errorf("a choice of %d tokens does not fit the window of %d: raise --max-length", len(continuation), a.MaxLength)
	}
	return context, continuation, nil
}

// last cuts tokens from the left until n remain. It also says how many of those belong to the lead.
func (a *asker) last(ids []int32, n int) (kept []int32, lead int) {
	cut := max(0, len(ids)-n)
	a.truncated = a.truncated || cut > 0
	return ids[cut:], max(0, infer.Common(a.lead, ids)-cut)
}

// run sends a request whose prompt begins with so many tokens of the lead.
func (a *asker) run(r infer.Request, lead int) (*infer.Result, error) {
	r.States, r.StatesFrom, r.Corrupt = a.states, lead, a.corrupt
	if !a.truncated { // no other row is cut at the same token
		r.Keep = lead
	}
	return a.engine.Run(a.ctx, r)
}

// score gives the tokens of each pair's continuation. What all pairs begin with is computed once.
func (a *asker) score(pairs []task.Pair) ([][]infer.Token, error) {
	whole := make([]infer.Choice, len(pairs)) // each from its very first token
	shared, lead := a.MaxLength, a.MaxLength
	for i, p := range pairs {
		context, continuation, err := a.split(p)
		if err != nil {
			return nil, err
		}
		ids, inLead := a.last(append(context, continuation...), a.MaxLength+1)
		whole[i] = infer.Choice{IDs: ids, Given: len(ids) - len(continuation)}
		shared, lead = min(shared, whole[i].Given, infer.Common(whole[0].IDs, ids)), min(lead, inLead)
	}
	together := len(whole)
	if shared == 0 {
		shared, together = 1, 1
	}
	var scored [][]infer.Token
	for group := range slices.Chunk(whole, together) {
		r := infer.Request{Prompt: group[0].IDs[:shared]}
		for _, c := range group {
			r.Choices = append(r.Choices, infer.Choice{IDs: c.IDs[shared:], Given: c.Given - shared})
		}
		result, err := a.run(r, lead)
		if err != nil {
			return nil, err
		}
		scored = append(scored, result.Choices...)
	}
	return scored, nil
}

// generate writes a reply to an item, and scores the item's choices in its place.
func (a *asker) generate(t *task.Task, item task.Item) (reply string, result *infer.Result, err error) {
	prompt, lead := a.last(a.encode(item.Lead+item.Prompt), a.MaxLength-t.MaxTokens)
	var spoken []int32
	r := infer.Request{Prompt: prompt, MaxTokens: t.MaxTokens, Stop: func(id int32) (stop bool) {
		if slices.Contains(a.ends, id) {
			return true
		} else if !a.tokenizer.Special(id) {
			spoken = append(spoken, id)
			reply, stop = t.Cut(a.tokenizer.Decode(spoken))
		}
		return stop
	}}
	for _, p := range t.Pairs(item) {
		_, continuation, err := a.split(p)
		if err != nil {
			return "", nil, err
		}
		r.Choices = append(r.Choices, infer.Choice{IDs: continuation})
	}
	result, err = a.run(r, lead)
	return reply, result, err
}

// roll scores every token of a text once, a window at a time. The last window reaches back
// into the one before it, so that it is full.
func (a *asker) roll(text string) (float64, error) {
	first := a.tokenizer.BOS()
	if first < 0 {
		first = a.tokenizer.EOS()
	}
	if first < 0 {
		return 0, errors.New("the tokenizer has no bos_token or eos_token to put before the text: name one in tokenizer_config.json")
	}
	ids, total := append([]int32{first}, a.encode(text)...), 0.0
	for from := 1; from < len(ids); from += a.MaxLength {
		to := min(from+a.MaxLength, len(ids))
		r := infer.Request{Prompt: ids[max(0, to-a.MaxLength-1):from], Choices: []infer.Choice{{IDs: ids[from:to]}}}
		result, err := a.run(r, len(r.Prompt)-1)
		if err != nil {
			return 0, err
		}
		total += logLikelihood(result.Choices[0])
	}
	return total, nil
}
