package serve

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ndlora/ndl/eval/router"
	"github.com/ndlora/ndl/internal/guard"
	"golang.org/x/sync/semaphore"
)

const (
	// Auto is the model that lets the router pick an adapter for each prompt.
	Auto = "auto"
	// MaxBody is the size of the largest request, in bytes.
	MaxBody = 4 << 20

	maxScores  = 1 << 20          // tokens that one answer lists
	maxParsers = 4                // requests that are parsed at once
	patience   = time.Minute      // for a client to send its request, or to take a write
	grace      = 20 * time.Second // for replies under way when the server stops; Kubernetes waits 30
)

// Model names one of the engine's adapters.
type Model struct {
	Name    string
	Streams int
	Base    bool // it is the model alone, which Auto never picks
}

// Options configure a Server.
type Options struct {
	Models []Model // one for each of the engine's adapters, in its order, with the base model last
	Queue  int     // the most replies that run or wait at once
	Guard  guard.Guard
}

// Server is the OpenAI API.
type Server struct {
	Options
	generator *Generator
	places    *semaphore.Weighted
	parsers   *semaphore.Weighted
	routed    []int // the streams of each adapter
	started   time.Time
}

// NewServer puts the API in front of a generator.
func NewServer(g *Generator, o Options) *Server {
	s := &Server{Options: o, generator: g, started: time.Now()}
	s.places, s.parsers = semaphore.NewWeighted(int64(o.Queue)), semaphore.NewWeighted(maxParsers)
	for _, m := range o.Models {
		if !m.Base {
			s.routed = append(s.routed, m.Streams)
		}
	}
	return s
}

// Serve answers until ctx ends, and then lets the replies under way finish for a while.
// It fails if the device does.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: patience, MaxHeaderBytes: 64 << 10}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-s.generator.engine.Done():
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		return fmt.Errorf("replies were cut off after %v: %w", grace, err)
	}
	return s.generator.engine.Err()
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	err := s.route(w, r)
	if err == nil {
		return
	}
	failure := asAPI(err)
	switch failure.status {
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
		failure.Code = orNull("invalid_api_key")
	}
	// The refusal goes out at once. A client that is still sending would lose it to a reset
	// if its body were left unread, so a fair amount of that is read and dropped.
	_ = http.NewResponseController(w).EnableFullDuplex()
	reply(w, failure.status, map[string]any{"error": failure})
	io.CopyN(io.Discard, r.Body, 16*MaxBody)
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) error {
	path := strings.TrimSuffix(r.URL.Path, "/")
	// A probe has no key, and learns nothing.
	if refusal := s.Guard.Check(r); refusal != nil && (path != "/health" || refusal.Status != http.StatusUnauthorized) {
		return refuse(refusal.Status, "", "%s", refusal.Reason)
	}
	method, handle := http.MethodGet, func() error { return s.describe(w, path) }
	switch {
	case path == "/v1/completions":
		method, handle = http.MethodPost, func() error { return s.answer(completions{}, w, r) }
	case path == "/v1/chat/completions":
		method, handle = http.MethodPost, func() error { return s.answer(chats{}, w, r) }
	case path == "/health":
		handle = func() error { return s.health(w) }
	case !strings.HasPrefix(path+"/", "/v1/models/"):
		return refuse(http.StatusNotFound, "unknown_url", "there is no %.80q: use /v1/models, /v1/completions or /v1/chat/completions", r.URL.Path)
	}
	if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
		w.Header().Set("Allow", method)
		return refuse(http.StatusMethodNotAllowed, "", "%.80q does not take %.20s: use %s", path, r.Method, method)
	}
	return handle()
}

func (s *Server) health(w http.ResponseWriter) error {
	if s.generator.engine.Err() != nil {
		return refuse(http.StatusServiceUnavailable, "", "the device has stopped")
	}
	reply(w, http.StatusOK, map[string]string{"status": "ok"})
	return nil
}

// offered lists the models that a request may name.
func (s *Server) offered() []Model {
	if len(s.routed) == 0 {
		return s.Models
	}
	return append(slices.Clone(s.Models), Model{Name: Auto})
}

// describe answers /v1/models and /v1/models/NAME.
func (s *Server) describe(w http.ResponseWriter, path string) error {
	name, one := strings.CutPrefix(path, "/v1/models/")
	var cards []any
	for _, m := range s.offered() {
		card := map[string]any{"id": m.Name, "object": "model", "created": s.started.Unix(), "owned_by": "ndl", "max_model_len": s.generator.engine.Window()}
		if m.Streams > 0 {
			card["streams"] = m.Streams
		}
		if cards = append(cards, card); one && m.Name == name {
			reply(w, http.StatusOK, card)
			return nil
		}
	}
	if one {
		return s.unknown(name)
	}
	reply(w, http.StatusOK, map[string]any{"object": "list", "data": cards})
	return nil
}

// pick returns the index of the model that answers a prompt. No name means the first.
func (s *Server) pick(name, prompt string) (int, error) {
	if name == Auto && len(s.routed) > 0 {
		return router.Paper().Pick(router.Measure(prompt), s.routed), nil
	}
	if i := slices.IndexFunc(s.Models, func(m Model) bool { return m.Name == name || name == "" }); i >= 0 {
		return i, nil
	}
	return 0, s.unknown(name)
}

func (s *Server) unknown(name string) error {
	var names []string
	for _, m := range s.offered() {
		names = append(names, m.Name)
	}
	return refuse(http.StatusNotFound, "model_not_found", "there is no model %.80q: use one of %s", name, strings.Join(names, ", ")).about("model")
}
