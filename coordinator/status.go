package coordinator

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

// recent is how many events and records a Status holds.
const recent = 100

// Status is a snapshot of a run.
type Status struct {
	State      string         `json:"state"` // preparing, waiting, regrouping, training, saving or ended
	Model      string         `json:"model"`
	Out        string         `json:"out"`
	Settings   model.Settings `json:"settings"`
	Step       int            `json:"step"`  // the last one committed
	Steps      int            `json:"steps"` // 0 while preparing
	Saved      int            `json:"saved"` // the step of the last checkpoint
	Generation int            `json:"generation"`
	Workers    []Worker       `json:"workers"`
	Metrics    []Record       `json:"metrics"`  // the latest, oldest first
	HeldOut    []Record       `json:"held_out"` // likewise
	Weights    []float64      `json:"weights"`  // see model.Metrics; of the last step
	Similarity []float64      `json:"similarity"`
	Events     []Event        `json:"events"`
}

// Worker is a process that has joined.
type Worker struct {
	Name    string   `json:"name"`
	Node    string   `json:"node"`
	Sent    uint64   `json:"sent"` // bytes of collectives over NATS since it joined
	Devices []Device `json:"devices"`
}

// Device is one of a worker's devices.
type Device struct {
	device.Info
	State   string           `json:"state"` // loading, seated, spare, leaving or drained
	Place   *Place           `json:"place,omitempty"`
	Reading *cluster.Reading `json:"reading,omitempty"`
}

// Place is a seated device's part in the layout.
type Place struct {
	Rank         int         `json:"rank"`
	Team         int         `json:"team"`
	MicroBatches model.Range `json:"micro_batches"`
	shard.Seat
}

// PlaceOf describes a rank of a layout.
func PlaceOf(l shard.Layout, rank int) *Place {
	team, _ := l.Place(rank)
	return &Place{Rank: rank, Team: team, MicroBatches: l.Share(team), Seat: l.Seat(rank)}
}

// Event is a line of the run's log.
type Event struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

func (c *Coordinator) note(text string) {
	e := Event{time.Now(), text}
	c.mu.Lock()
	c.events = append(latest(c.events), e)
	c.mu.Unlock()
	c.options.Watcher.Noted(e)
}

func latest[T any](all []T) []T { return append([]T{}, all[max(len(all)-recent, 0):]...) }

// Status returns a snapshot that the caller owns. Any goroutine may call it.
func (c *Coordinator) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.machine
	s := Status{
		State: m.state(), Model: c.options.Base.Name, Out: c.options.Out, Settings: c.options.Settings,
		Step: c.folder.metrics.last(), Steps: m.steps, Saved: m.saved, Generation: m.generation, Workers: []Worker{},
		Metrics: latest(c.folder.metrics.records), HeldOut: latest(c.folder.heldOut.records), Events: latest(c.events),
	}
	if m.steps > 0 {
		s.Settings = c.settings
	}
	if n := len(s.Metrics); n > 0 {
		s.Weights, s.Similarity = s.Metrics[n-1].Weights, s.Metrics[n-1].Similarity
	}
	for _, w := range m.workers {
		worker := Worker{Name: w.Name, Node: w.Node, Sent: w.sent}
		for _, r := range w.ranks {
			d := Device{Info: r.Info, State: r.state(), Reading: r.vitals.Reading}
			if r.seated {
				d.Place = PlaceOf(m.layout, slices.Index(m.seats, r))
			}
			worker.Devices = append(worker.Devices, d)
		}
		s.Workers = append(s.Workers, worker)
	}
	return s
}

func (m *machine) state() string {
	switch {
	case m.phase == over:
		return "ended"
	case m.ending != nil || m.steps > 0 && m.committed == m.steps && m.seats == nil:
		return "saving"
	case m.steps == 0:
		return "preparing"
	case m.seats != nil && m.phase != seating:
		return "training"
	case m.phase == stuck || !m.gathered():
		return "waiting"
	}
	return "regrouping"
}

func (r *rank) state() string {
	switch {
	case r.drained:
		return "drained"
	case r.worker.leaving:
		return "leaving"
	case !r.worker.ready:
		return "loading"
	case r.seated:
		return "seated"
	}
	return "spare"
}

// handler serves the third port. The probes tell nothing of the run, so they need no key.
func (c *Coordinator) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	// Ready means that workers are let in, as a Service routes them to a ready pod alone.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		c.mu.Lock()
		ending := c.machine.ending != nil || c.machine.phase == over
		c.mu.Unlock()
		if ending {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	if c.options.Page != nil {
		mux.Handle("/", c.options.Page)
	}
	return mux
}

// History returns a copy of all of the run's results, where Status has only the latest.
// Any goroutine may call it.
func (c *Coordinator) History() (steps, heldOut []Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.folder.metrics.records), slices.Clone(c.folder.heldOut.records)
}
