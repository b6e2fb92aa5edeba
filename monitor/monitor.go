package monitor

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"sync"

	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/guard"
)

//go:embed page
var page embed.FS

// Run is what a Monitor reads: a coordinator.
type Run interface {
	Status() coordinator.Status
	History() (steps, heldOut []coordinator.Record)
}

// Options configure a Monitor.
type Options struct {
	Out   string // the run's folder
	Guard guard.Guard
	Warn  func(error)
	// Watcher is told all that the Monitor is.
	Watcher coordinator.Watcher
}

// Monitor is a run's http.Handler and coordinator.Watcher.
type Monitor struct {
	coordinator.Watcher
	guard guard.Guard
	warn  func(error)
	mux   *http.ServeMux

	run       Run
	following chan struct{} // closed once run is set

	mu             sync.Mutex
	steps, heldOut series
}

// series is the records of training or of the held-out data, and their event file.
type series struct {
	records []coordinator.Record
	events  eventFile
}

// New touches no file until the run has results.
func New(o Options) *Monitor {
	m := &Monitor{Watcher: o.Watcher, guard: o.Guard, warn: o.Warn, mux: http.NewServeMux(), following: make(chan struct{})}
	m.steps.events.dir = filepath.Join(o.Out, "tensorboard", "train")
	m.heldOut.events.dir = filepath.Join(o.Out, "tensorboard", "held_out")
	files, _ := fs.Sub(page, "page") // the name is valid
	m.mux.Handle("GET /", http.FileServerFS(files))
	m.mux.HandleFunc("GET /status.json", m.serveStatus)
	m.mux.Handle("GET /metrics", metricsHandler(func() coordinator.Status { return m.run.Status() }))
	return m
}

// Follow names the run. Requests wait for it.
func (m *Monitor) Follow(run Run) {
	m.run = run
	close(m.following)
}

// Recorded implements coordinator.Watcher.
func (m *Monitor) Recorded(r coordinator.Record) {
	m.Watcher.Recorded(r)
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.steps
	if r.HeldOut {
		s = &m.heldOut
	}
	s.records = append(s.records, r)
	m.report(s.events.add(r))
}

// Rewound implements coordinator.Watcher.
func (m *Monitor) Rewound(step int) {
	m.Watcher.Rewound(step)
	steps, heldOut := m.run.History()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.steps.records, m.heldOut.records = steps, heldOut
	m.report(errors.Join(m.steps.events.mirror(steps), m.heldOut.events.mirror(heldOut)))
}

func (m *Monitor) report(err error) {
	if err != nil {
		m.warn(fmt.Errorf("TensorBoard's files stop here, and catch up when the run is next resumed: %w", err))
	}
}

func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if refusal := m.guard.Check(r); refusal != nil {
		if refusal.Status == http.StatusUnauthorized {
			header.Set("WWW-Authenticate", `Basic realm="ndl: any name, and the status key as password"`)
			refusal.Reason += ", or as a browser's password; `ndl-coord key` prints it"
		}
		http.Error(w, refusal.Reason, refusal.Status)
		return
	}
	select {
	case <-m.following:
		m.mux.ServeHTTP(w, r)
	case <-r.Context().Done():
	}
}

// serveStatus answers with the coordinator's status, and the whole run's curves.
func (m *Monitor) serveStatus(w http.ResponseWriter, _ *http.Request) {
	status := struct {
		coordinator.Status
		Curves        map[string][]point `json:"curves"`
		HeldOutCurves map[string][]point `json:"held_out_curves"`
	}{Status: m.run.Status()}
	m.mu.Lock()
	status.Curves, status.HeldOutCurves = curves(m.steps.records), curves(m.heldOut.records)
	m.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(status); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
