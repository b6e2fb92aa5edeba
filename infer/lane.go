package infer

import (
	"context"
	"slices"
	"sync"

	"github.com/ndlora/ndl/model"
)

// lane runs the requests for one adapter.
type lane struct {
	decoder *model.Decoder
	cache   *cache
	waiting []*job
	running []*job    // the oldest first, so that all but the last are past their prompts
	logits  []float32 // room on the host for the questions of one Predict
}

// batch is one step's work.
type batch struct {
	inputs    []model.Input
	jobs      []*job // of each input
	tokens    int
	questions []question
}

// question is one token to score or to generate, and in time the model's answer.
type question struct {
	job *job
	of  int // as in branch
	model.Ask
	model.Prediction
	logits []float32 // if the job reads them
}

func (l *lane) enqueue(j *job) { l.waiting = append(l.waiting, j) }

func (l *lane) busy() bool { return len(l.waiting)+len(l.running) > 0 }

// step runs one batch. Its error is the device's.
func (l *lane) step() error {
	l.waiting, l.running = slices.DeleteFunc(l.waiting, abandoned), slices.DeleteFunc(l.running, l.retire)
	b := l.fill()
	if b.tokens == 0 {
		return nil
	}
	l.decoder.Forward(b.inputs)
	if err := l.observe(b); err != nil {
		return err
	}
	for questions := range slices.Chunk(b.questions, l.decoder.Capacity.Asks) {
		if err := l.predict(questions); err != nil {
			return err
		}
		answer(questions)
	}
	if err := l.decoder.Device.Sync(); err != nil {
		return err
	}
	l.running = slices.DeleteFunc(l.running, l.retire)
	return nil
}

// abandoned ends a job whose context has ended.
func abandoned(j *job) bool {
	if j.err = context.Cause(j.ctx); j.err != nil {
		close(j.news)
	}
	return j.err != nil
}

// retire ends a running job that is finished, has failed or is abandoned.
func (l *lane) retire(j *job) bool {
	if len(j.unread) == 0 || j.err != nil {
		close(j.news)
	} else if !abandoned(j) {
		return false
	}
	l.cache.release(j.lease)
	return true
}

// fill takes tokens from the running jobs, and then lets others in while there is room.
func (l *lane) fill() *batch {
	b, room := &batch{}, l.decoder.Capacity.Tokens
	for i := 0; b.tokens < room && (i < len(l.running) || l.admit()); i++ {
		j := l.running[i]
		for b.tokens < room && len(j.unread) > 0 {
			part := j.next(room - b.tokens)
			b.add(j, part)
			// A job let in later in this very batch can already share these slots.
			if keep := min(j.Keep, len(j.Prompt)); part.of == ofPrompt && part.Position+len(part.IDs) >= keep {
				l.cache.keep(&j.lease, j.Prompt[:keep])
			}
		}
	}
	return b
}

// admit starts the job that has waited longest, if the cache has room for it.
func (l *lane) admit() bool {
	if len(l.waiting) == 0 {
		return false
	}
	j := l.waiting[0]
	room, ok := l.cache.lend(j.Prompt[:j.reusable()], j.slots())
	if ok {
		j.settle(room)
		l.waiting, l.running = slices.Delete(l.waiting, 0, 1), append(l.running, j)
	}
	return ok
}

func (b *batch) add(j *job, part branch) {
	b.inputs, b.jobs = append(b.inputs, part.Input), append(b.jobs, j)
	for i := range part.IDs {
		j.ask(part.of, part.Position+i, func(of int, target int32) {
			b.questions = append(b.questions, question{job: j, of: of, Ask: model.Ask{Token: b.tokens, Target: target}})
		})
		b.tokens++
	}
}

// observe corrupts and reports final states, for the jobs that want that.
func (l *lane) observe(b *batch) error {
	first := 0
	for i, in := range b.inputs {
		j := b.jobs[i]
		for t := 0; j.Corrupt != nil && t < len(in.IDs); t++ {
			if stream, by, replace := j.Corrupt(in.Position + t); replace {
				l.decoder.Replace(first+t, stream, by)
			}
		}
		if skip := max(0, j.StatesFrom-in.Position); j.States != nil && skip < len(in.IDs) {
			states, err := l.decoder.States(model.Range{First: first + skip, Len: len(in.IDs) - skip})
			if err != nil {
				return err
			}
			j.news <- func() { j.States(states) }
		}
		first += len(in.IDs)
	}
	return nil
}

// predict fills in the model's answers, and fetches the logits that jobs read.
func (l *lane) predict(questions []question) error {
	asks := make([]model.Ask, len(questions))
	var readers []int
	for i, q := range questions {
		asks[i] = q.Ask
		if q.job.Top > 0 || q.of == ofReply && q.job.Sample != nil {
			readers = append(readers, i)
		}
	}
	predictions, err := l.decoder.Predict(asks)
	if err != nil {
		return err
	}
	for i, p := range predictions {
		questions[i].Prediction = p
	}
	vocab := l.decoder.Config.Vocab
	l.logits = slices.Grow(l.logits, len(readers)*vocab)
	for n, i := range readers {
		questions[i].logits = l.logits[n*vocab : (n+1)*vocab]
		if err := l.decoder.Logits(questions[i].logits, i); err != nil {
			return err
		}
	}
	return nil
}

// answer hands each job its answers in order. Jobs that go through logits do so side by side.
func answer(questions []question) {
	var others sync.WaitGroup
	for len(questions) > 0 {
		j, n := questions[0].job, 1
		for n < len(questions) && questions[n].job == j {
			n++
		}
		own := questions[:n]
		questions = questions[n:]
		work := func() {
			for _, q := range own {
				j.answer(q)
			}
		}
		if own[n-1].logits != nil && len(questions) > 0 {
			others.Go(work)
		} else {
			work()
		}
	}
	others.Wait()
}
