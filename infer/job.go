package infer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// job is a request under way. Until news is closed, only the engine touches the other fields.
type job struct {
	Request
	ctx  context.Context
	news chan func() // calls of Emit and States, for the request's own goroutine to make

	lease   lease
	unread  []branch    // what the model has yet to read, in order
	reply   model.Input // where the next generated token goes
	scratch []float32   // the logits that Sample may overwrite
	result  Result
	err     error
}

// branch is the unread part of the prompt, of a choice or of the reply.
type branch struct {
	model.Input
	of int // the index of a choice, or one of the two below
}

const (
	ofPrompt = -1
	ofReply  = -2
)

// statesBacklog is how many calls of States may wait before the engine does.
const statesBacklog = 4

func newJob(ctx context.Context, r Request) *job {
	backlog := statesBacklog
	if r.Emit != nil {
		backlog += len(r.Prompt) + r.MaxTokens
	}
	return &job{Request: r, ctx: ctx, news: make(chan func(), backlog), result: Result{Choices: make([][]Token, len(r.Choices))}}
}

// settle lays out the prompt, the choices and the reply, one after another, in the job's slots.
func (j *job) settle(l lease) {
	cached := length(l.shared)
	j.lease, j.result.Cached = l, cached
	prompt := model.Input{IDs: j.Prompt[cached:], Position: cached, Past: l.shared, Slot: l.own.Start}
	j.unread = []branch{{prompt, ofPrompt}}
	next := after(prompt, len(prompt.IDs))
	for i, c := range j.Choices {
		if next.IDs = c.IDs[:len(c.IDs)-1]; len(next.IDs) > 0 {
			j.unread = append(j.unread, branch{next, i})
			next.Slot += len(next.IDs)
		}
	}
	j.reply = next
}

// after is what is left of an input once its first n tokens are in the cache.
func after(in model.Input, n int) model.Input {
	past := join(append(slices.Clone(in.Past), device.Span{Start: in.Slot, Len: n})...)
	return model.Input{IDs: in.IDs[n:], Position: in.Position + n, Past: past, Slot: in.Slot + n}
}

// next takes up to n unread tokens of one branch.
func (j *job) next(n int) branch {
	b := j.unread[0]
	if n >= len(b.IDs) {
		j.unread = j.unread[1:]
		return b
	}
	j.unread[0].Input, b.IDs = after(b.Input, n), b.IDs[:n]
	return b
}

// ask calls add for each token that is to be scored or generated after the one at a position of a branch.
func (j *job) ask(of, position int, add func(of int, target int32)) {
	next := position + 1 - len(j.Prompt) // counted from the end of the prompt
	choice := func(i int) {
		if c := j.Choices[i]; next >= c.Given {
			add(i, c.IDs[next])
		}
	}
	switch {
	case of == ofReply:
		add(ofReply, -1)
	case of != ofPrompt:
		choice(of)
	case next == 0:
		for i := range j.Choices {
			choice(i)
		}
		if j.MaxTokens > 0 {
			add(ofReply, -1)
		}
	case j.ScorePrompt:
		add(ofPrompt, j.Prompt[position+1])
	}
}

// answer records a token, and lines up the reply's next one.
func (j *job) answer(q question) {
	t, err := j.token(q)
	if err != nil {
		j.err = err
		return
	}
	switch q.of {
	case ofPrompt:
		j.result.Prompt = append(j.result.Prompt, t)
	case ofReply:
		j.result.Reply = append(j.result.Reply, t)
		j.result.Stopped = j.Stop != nil && j.Stop(t.ID)
		if !j.result.Stopped && len(j.result.Reply) < j.MaxTokens {
			j.reply.IDs = []int32{t.ID}
			j.unread, j.reply = append(j.unread, branch{j.reply, ofReply}), after(j.reply, 1)
		}
	default:
		j.result.Choices[q.of] = append(j.result.Choices[q.of], t)
		return
	}
	if j.Emit != nil {
		j.news <- func() { j.Emit(t) }
	}
}

func (j *job) token(q question) (Token, error) {
	if math.IsNaN(float64(q.LogProb+q.BestLogProb)) || math.IsInf(float64(q.BestLogProb), 0) {
		return Token{}, errors.New("the model's logits are not finite: its weights or the adapter's are damaged")
	}
	t := Token{Candidate: Candidate{q.Target, q.LogProb}, Disagreement: q.Disagreement}
	logProb := func(id int32) float32 { return q.logits[id] - q.logits[q.Best] + q.BestLogProb }
	if q.of == ofReply && j.Sample == nil {
		t.Candidate = Candidate{q.Best, q.BestLogProb}
	} else if q.of == ofReply {
		j.scratch = append(j.scratch[:0], q.logits...)
		if t.ID = j.Sample(j.scratch); t.ID < 0 || int(t.ID) >= len(q.logits) {
			return Token{}, fmt.Errorf("%w: the sampler picked token %d of %d", ErrRequest, t.ID, len(q.logits))
		}
		t.LogProb = logProb(t.ID)
	}
	t.Greedy = t.ID == q.Best
	for _, id := range likeliest(q.logits, j.Top) {
		t.Top = append(t.Top, Candidate{id, logProb(id)})
	}
	return t, nil
}

// likeliest lists the k largest logits' tokens, in falling order.
func likeliest(logits []float32, k int) []int32 {
	if k == 0 {
		return nil
	}
	var top []int32
	for id, logit := range logits {
		if len(top) < k || logit > logits[top[k-1]] {
			at := sort.Search(len(top), func(i int) bool { return logits[top[i]] < logit })
			top = slices.Insert(top, at, int32(id))[:min(len(top)+1, k)]
		}
	}
	return top
}
