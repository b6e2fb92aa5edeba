package coordinator

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
)

// The limits on waiting. A hang is found within stallLimit + answerLimit.
const (
	// silenceLimit evicts a worker that sends nothing at all, and suspectLimit one that gossip calls dead too.
	silenceLimit = 20 * time.Second
	suspectLimit = 12 * time.Second
	// stallLimit ends a generation in which no busy rank moves. It doubles with each setback.
	stallLimit = 15 * time.Second
	// answerLimit evicts the worker of a rank that was told to halt, and neither does so nor moves.
	answerLimit = 10 * time.Second
	// endingLimit keeps an exit within the 30 s that Kubernetes and Slurm allow by default.
	endingLimit = 25 * time.Second
	// maxTick is the most that one tick counts for, so that a coordinator that was itself
	// paused does not blame its workers.
	maxTick = time.Second
)

// member is a worker process, for as long as one connection lasts.
type member struct {
	*cluster.Hello
	ranks   []*rank
	ready   bool // has loaded the model
	leaving bool
	suspect bool // gossip calls it dead
	heard   time.Duration
	readyAt time.Duration
	sent    uint64
}

// rank is one device of a member.
type rank struct {
	device.Info
	worker  *member
	index   int
	vitals  cluster.Vitals
	moved   time.Duration // when its progress counter last did
	holds   cluster.Mark  // as of its last Halted
	drained bool          // may still hand over its state
	retired bool          // drained, and gets no more orders
	seated  bool
	team    int
}

func (r *rank) String() string {
	if r.Backend == "cpu" {
		return "worker " + r.worker.Name
	}
	return fmt.Sprintf("GPU %d of worker %s", r.Index, r.worker.Name)
}

// staying reports whether the rank may be given a seat.
func (r *rank) staying() bool { return !r.drained && !r.worker.leaving }

// ranks yields the devices that take orders, those of older workers first.
func (m *machine) ranks() iter.Seq[*rank] {
	return func(yield func(*rank) bool) {
		for _, w := range m.workers {
			for _, r := range w.ranks {
				if w.ready && !r.retired && !yield(r) {
					return
				}
			}
		}
	}
}

func (m *machine) join(h *cluster.Hello) {
	w := &member{Hello: h, heard: m.now}
	for i, info := range h.Devices {
		w.ranks = append(w.ranks, &rank{Info: info, worker: w, index: i})
	}
	m.workers, m.byID[h.Worker] = append(m.workers, w), w
	m.note("worker %s joined with %s", h.Name, describe(h.Devices))
}

func describe(devices []device.Info) string {
	if len(devices) == 1 {
		return devices[0].Name
	}
	return fmt.Sprintf("%d × %s", len(devices), devices[0].Name)
}

func (m *machine) report(r cluster.Report) {
	w := m.byID[r.Worker]
	if w == nil { // it has been dismissed, and does not know yet
		if r.Kind == cluster.Quit { // its closed connection was seen first
			m.note("%s", r.Reason)
		}
		return
	}
	w.heard, w.sent = m.now, max(w.sent, r.Sent)
	switch r.Kind {
	case cluster.Beat:
		m.beat(w, r.Vitals)
	case cluster.Ready:
		w.ready, w.readyAt = true, m.now
		if m.grown = true; m.phase != working {
			m.regroup()
		}
	case cluster.Leaving:
		m.note("worker %s is leaving", w.Name)
		w.leaving = true
		m.without(w.ranks...)
	case cluster.Quit:
		m.note("%s", r.Reason)
		m.evict(w, "it exited")
	default:
		if r.Device >= 0 && r.Device < len(w.ranks) {
			m.answer(w.ranks[r.Device], r)
		}
	}
}

func (m *machine) beat(w *member, vitals []cluster.Vitals) {
	for i, v := range vitals[:min(len(vitals), len(w.ranks))] {
		r := w.ranks[i]
		if v.Progress != r.vitals.Progress {
			r.moved = m.now
		}
		r.vitals = v
		if v.Reading != nil && v.Reading.Failure != "" && !r.drained {
			m.note("draining %s: %s", r, v.Reading.Failure)
			r.drained = true
			m.without(r)
		}
	}
}

// without goes on without ranks that are still there, and may yet have to hand over the state.
func (m *machine) without(ranks ...*rank) {
	if m.phase == stuck || slices.ContainsFunc(ranks, func(r *rank) bool { return r.seated }) {
		m.regroup()
	} else if m.phase != halted || !ranks[0].worker.ready {
		m.release(ranks[0].worker)
	}
}

// release lets go of the parts of a worker that do not stay, unless a checkpoint is being taken from it.
func (m *machine) release(w *member) {
	if m.saving != nil && m.saving.from.worker == w {
		return
	}
	for _, r := range w.ranks {
		r.retired = r.drained
	}
	if w.leaving {
		m.dismiss(w, cluster.Dismissal{Then: cluster.Fail, Reason: "it asked to leave"})
	} else if !slices.ContainsFunc(w.ranks, (*rank).staying) {
		m.dismiss(w, cluster.Dismissal{Then: cluster.Fail, Reason: "NVML reports all of its GPUs as failing"})
	}
}

// evict removes a worker that is dead, or as good as dead.
func (m *machine) evict(w *member, reason string) {
	m.note("lost worker %s: %s", w.Name, reason)
	m.dismiss(w, cluster.Dismissal{Then: cluster.Rejoin, Reason: "it was evicted: " + reason})
	if m.saving != nil && m.saving.from.worker == w && !m.saving.offered {
		m.saving = nil
	}
	if slices.ContainsFunc(w.ranks, func(r *rank) bool { return r.seated }) {
		m.regroup()
	}
	if w.ready {
		m.setbacks = 0
	}
}

func (m *machine) dismiss(w *member, d cluster.Dismissal) {
	m.do(tell{worker: w.Worker, order: cluster.Order{Dismissal: &d}})
	m.workers = slices.DeleteFunc(m.workers, func(other *member) bool { return other == w })
	delete(m.byID, w.Worker)
	for _, r := range w.ranks {
		delete(m.owed, r)
	}
}

func (m *machine) tick(elapsed time.Duration) {
	m.now += min(elapsed, maxTick)
	if m.ending != nil && m.now-m.endingAt > endingLimit {
		m.note("there is no more time to save")
		m.giveUp()
		return
	}
	for _, w := range slices.Clone(m.workers) {
		if reason := m.verdict(w); reason != "" {
			m.evict(w, reason)
		}
	}
	if m.phase != seating && m.phase != working {
		return
	}
	// Ranks that wait for a hung one stand as still as it does. Halting tells them apart:
	// they answer, and it does not.
	moved := m.asked
	for r := range m.owed {
		moved = max(moved, r.moved)
	}
	if limit := stallLimit << m.setbacks; m.now-moved > limit {
		m.setback(fmt.Sprintf("no rank has moved for %v", limit))
	}
}

// verdict says why a worker must be evicted, if it must.
func (m *machine) verdict(w *member) string {
	switch silent := m.now - w.heard; {
	case silent > silenceLimit:
		return fmt.Sprintf("it has been silent for %v", silenceLimit)
	case silent > suspectLimit && w.suspect:
		return fmt.Sprintf("it has been silent for %v, and gossip finds it dead", suspectLimit)
	}
	for _, r := range w.ranks {
		if _, owes := m.owed[r]; owes && m.phase == halted && m.now-max(m.asked, r.moved) > answerLimit {
			return fmt.Sprintf("%s hangs: it has neither answered nor moved for %v", r, answerLimit)
		}
	}
	return ""
}
