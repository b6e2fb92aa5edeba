// Package hubtest is a Hugging Face hub on the loopback interface, for tests.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// Commit is what every revision resolves to.
	Commit = "0123456789abcdef0123456789abcdef01234567"
	// Large is the size from which a file is served by the CDN.
	Large = 4096
)

// Server is the hub and its CDN.
type Server struct {
	Hub, CDN *httptest.Server

	mu        sync.Mutex
	files     map[string][]byte
	requests  []*http.Request
	intercept func(http.ResponseWriter, *http.Request) bool
}

// Start serves files, named as "ORG/NAME/path" or "datasets/ORG/NAME/path", and points the
// environment at them, with an empty cache and no token.
func Start(t testing.TB, files map[string][]byte) *Server {
	s := &Server{files: files}
	s.Hub, s.CDN = httptest.NewServer(s.handler(s.serveHub)), httptest.NewServer(s.handler(s.serveCDN))
	t.Cleanup(s.Hub.Close)
	t.Cleanup(s.CDN.Close)
	for _, name := range []string{"HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_ENDPOINT", s.Hub.URL)
	return s
}

// Intercept lets f answer any request first. It reports whether it did.
func (s *Server) Intercept(f func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = f
}

// Requests gives those that came since it was last called.
func (s *Server) Requests() (since []*http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	since, s.requests = s.requests, nil
	return since
}

func (s *Server) handler(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r)
		intercept := s.intercept
		s.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			serve(w, r)
		}
	}
}

var (
	listing = regexp.MustCompile(`^/api/(?:models/)?(.+?)/revision/`)
	resolve = regexp.MustCompile(`/resolve/[^/]+`)
)

func (s *Server) serveHub(w http.ResponseWriter, r *http.Request) {
	if repo := listing.FindStringSubmatch(r.URL.Path); repo != nil {
		s.list(w, r, repo[1])
		return
	}
	name := resolve.ReplaceAllString(r.URL.Path, "")[1:]
	content, found := s.files[name]
	w.Header().Set("X-Repo-Commit", Commit)
	switch {
	case !found:
		http.NotFound(w, r)
	case len(content) >= Large:
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		http.Redirect(w, r, s.CDN.URL+"/"+name, http.StatusFound)
	default:
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}

func (s *Server) serveCDN(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(s.files[r.URL.Path[1:]]))
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, repo string) {
	var siblings []map[string]string
	for name := range s.files {
		if path, ok := strings.CutPrefix(name, repo+"/"); ok {
			siblings = append(siblings, map[string]string{"rfilename": path})
		}
	}
	if siblings == nil {
		http.NotFound(w, r)
		return
	}
	json.NewEncoder(w).Encode(map[string]any{"sha": Commit, "siblings": siblings})
}
