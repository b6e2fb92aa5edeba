package serve

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// endpoint is what sets completions apart from chats.
type endpoint interface {
	parse(s *Server, body []byte) (*request, error)
	render(q *request, p part) any
	names() (idPrefix, whole, chunk string)
}

// response is a whole answer, or a chunk of one.
type response struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []any  `json:"choices"`
	Usage   *usage `json:"usage,omitempty"`
}

// answer holds one place while it reads and parses, so that the queue bounds that work too,
// and then one for each choice.
func (s *Server) answer(e endpoint, w http.ResponseWriter, r *http.Request) error {
	if !s.places.TryAcquire(1) {
		return s.full()
	}
	defer s.places.Release(1)
	body, err := readBody(r)
	if err != nil {
		return err
	}
	q, choices, err := s.prepare(r.Context(), e, body)
	if err != nil {
		return err
	}
	if !s.places.TryAcquire(int64(len(choices) - 1)) {
		return s.full()
	}
	defer s.places.Release(int64(len(choices) - 1))

	idPrefix, whole, chunk := e.names()
	out := response{ID: idPrefix + rand.Text(), Object: whole, Created: time.Now().Unix(), Model: choices[0].model}
	if slices.ContainsFunc(choices, func(c *choice) bool { return c.model != out.Model }) {
		out.Model = Auto
	}
	if q.stream {
		out.Object = chunk
		return s.stream(r.Context(), w, e, q, choices, out)
	}
	out.Choices = make([]any, len(choices))
	if err := s.run(r.Context(), q, choices, func(p part) { out.Choices[p.index] = e.render(q, p) }); err != nil {
		return err
	}
	out.Usage = count(choices, q.n)
	reply(w, http.StatusOK, out)
	return nil
}

func (s *Server) full() error {
	return refuse(http.StatusTooManyRequests, "queue_full", "the server's queue of %d replies is full: try again shortly", s.Queue)
}

func readBody(r *http.Request) ([]byte, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over %d MiB: split the request", MaxBody>>20)
	if r.ContentLength > MaxBody {
		return nil, tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, MaxBody+1))
	if len(body) > MaxBody {
		return nil, tooLarge
	} else if err != nil {
		return nil, refuse(http.StatusBadRequest, "", "reading the body: %v", err)
	}
	return bytes.TrimPrefix(body, []byte("\ufeff")), nil
}

// prepare takes a few requests at a time, since parsing one can take many times its size.
func (s *Server) prepare(ctx context.Context, e endpoint, body []byte) (*request, []*choice, error) {
	if err := s.parsers.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer s.parsers.Release(1)
	q, err := e.parse(s, body)
	if err != nil {
		return nil, nil, err
	}
	choices, err := s.plan(q)
	return q, choices, err
}

// plan lists a request's choices, and checks all of them before any starts.
func (s *Server) plan(q *request) ([]*choice, error) {
	if q.n < 1 || q.n > s.Queue/len(q.prompts) {
		return nil, invalid("n", "n is %d, for %d prompts: ask for 1 to %d replies in all", q.n, len(q.prompts), s.Queue)
	}
	var choices []*choice
	scores := 0
	for _, p := range q.prompts {
		job := q.job
		var err error
		if job.Adapter, err = s.pick(q.model, p.text); err != nil {
			return nil, err
		}
		job.Prompt = p.ids
		if err := s.generator.Check(job); err != nil {
			return nil, err
		}
		for job.Variant = range q.n {
			choices = append(choices, &choice{index: len(choices), model: s.Models[job.Adapter].Name, prompt: p, job: job})
			if scores += s.generator.limit(job) * (1 + job.Top); job.ScorePrompt {
				scores += len(job.Prompt) * (1 + job.Top)
			}
		}
	}
	if scores > maxScores {
		return nil, invalid("max_tokens", "the answer could list %d tokens, with their alternatives: split the request into some of %d or fewer", scores, maxScores)
	}
	return choices, nil
}

func (s *Server) run(ctx context.Context, q *request, choices []*choice, send func(part)) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range choices {
		group.Go(func() error { return c.run(ctx, s.generator, q, send) })
	}
	return group.Wait()
}

// stream sends server-sent events. A failure before the first is still an ordinary error.
func (s *Server) stream(ctx context.Context, w http.ResponseWriter, e endpoint, q *request, choices []*choice, out response) error {
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	send := func(data []byte) {
		if write(w, slices.Concat([]byte("data: "), data, []byte("\n\n"))) != nil {
			drop()
		}
	}
	sendPart := func(p part) {
		out.Choices = []any{e.render(q, p)}
		send(encode(out))
	}
	var mu sync.Mutex
	begun := false
	err := s.run(ctx, q, choices, func(p part) {
		mu.Lock()
		defer mu.Unlock()
		if !begun {
			begun = true
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Cache-Control", "no-cache")
			w.Header().Set("X-Accel-Buffering", "no")      // or nginx holds the events back
			for i := 0; q.roles && i < len(choices); i++ { // OpenAI's client must meet the choices in order
				sendPart(part{choice: choices[i], opening: true})
			}
		}
		sendPart(p)
	})
	switch {
	case err != nil && !begun:
		return err
	case err != nil:
		send(encode(map[string]any{"error": asAPI(err)}))
		return nil
	case q.streamUsage:
		out.Choices, out.Usage = []any{}, count(choices, q.n)
		send(encode(out))
	}
	send([]byte("[DONE]"))
	return nil
}

func encode(value any) []byte {
	text, _ := json.Marshal(value) // the engine lets no NaN through
	return text
}

func reply(w http.ResponseWriter, status int, value any) {
	body := append(encode(value), '\n')
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_ = write(w, body) // nobody is left to tell
}

// write gives up on a client that has stopped reading.
func write(w http.ResponseWriter, data []byte) error {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(patience)) // only a test's recorder has none
	_, err := w.Write(data)
	return errors.Join(err, control.Flush())
}
