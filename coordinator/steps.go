package coordinator

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ndlora/ndl/cluster"
)

const (
	// checkpointInterval stands in for a number of steps, which means minutes on one machine
	// and milliseconds on another.
	checkpointInterval = 30 * time.Second
	maxFailedSaves     = 3
)

// saving is a checkpoint on its way from a rank to the disk.
type saving struct {
	from    *rank
	step    int
	offered bool // the fetch has begun, and a stored event will follow
}

// answer takes a report from one rank.
func (m *machine) answer(r *rank, report cluster.Report) {
	// An offer outlives its generation: the state is sound whatever has happened since.
	if s := m.saving; report.Kind == cluster.Offered && s != nil && s.from == r && !s.offered {
		s.offered = true
		m.do(store{r.worker.Worker, s.step, report.Size})
	}
	want, owes := m.owed[r]
	if !owes || report.Generation != m.generation {
		return
	}
	switch {
	case report.Kind == want:
		delete(m.owed, r)
		if want == cluster.Halted {
			r.holds = report.Holds
		}
		if report.Metrics != nil {
			m.metrics = *report.Metrics
		}
	case report.Kind == cluster.Spoilt:
		m.spoil(report.Culprits)
	case report.Kind == cluster.Failed:
		m.setback(fmt.Sprintf("%s says: %s", r, report.Reason))
	}
}

// spoil has a step that was not finite tried once more.
func (m *machine) spoil(culprits []int) {
	var names []string
	for _, i := range culprits {
		if i >= 0 && i < len(m.seats) {
			names = append(names, fmt.Sprintf("rank %d (%s)", i, m.seats[i]))
		}
	}
	what := fmt.Sprintf("the loss or gradient of step %d is not finite", m.task.step)
	if len(names) > 0 {
		what += " on " + strings.Join(names, ", ")
	}
	if m.spoilt == m.task.step {
		fix := "start a new run with a lower --lr"
		if m.committed == 0 {
			fix = "the weights of the model and of any --init-adapter, since nothing is trained yet"
		}
		m.stop(cluster.Permanent(fmt.Errorf("%s, for the second time; no rank applied it: check that hardware, or %s", what, fix)))
		return
	}
	m.spoilt = m.task.step
	m.note("%s: trying once more", what)
	m.regroup()
}

// next is the task that is due, or the zero task at the end of the run.
func (m *machine) next() task {
	if m.evalBatches > 0 && m.evaluated < m.committed && (m.committed%m.evalEvery == 0 || m.committed == m.steps) {
		return task{m.committed, m.task.heldOut + 1}
	}
	if m.committed < m.steps {
		return task{step: m.committed + 1}
	}
	return task{}
}

// commit follows the writing of a task's result. Only now may ranks apply a step.
func (m *machine) commit() {
	switch m.task.heldOut {
	case 0:
		m.committed = m.task.step
	case m.evalBatches:
		m.evaluated = m.task.step
	}
	m.setbacks = 0
	m.assign(m.task.heldOut == 0)
}

// assign hands out the next task. It travels with the last one's commit, so that a step
// costs one round trip.
func (m *machine) assign(apply bool) {
	m.phase, m.task = working, m.next()
	if m.task == (task{}) || m.grown {
		if apply {
			for _, r := range m.seats {
				m.order(r, cluster.Order{Apply: true})
			}
		}
		if apply && m.checkpointDue() {
			m.order(m.seats[0], m.snapshot(m.seats[0], m.committed))
		}
		m.regroup()
		return
	}
	for i, r := range m.seats {
		var o cluster.Order
		if i == 0 && apply && m.checkpointDue() {
			o = m.snapshot(r, m.committed)
		}
		o.Apply, o.Work = apply, &cluster.Work{Step: m.task.step, HeldOut: m.task.heldOut > 0}
		m.ask(r, o, cluster.Done)
	}
}

// checkpointDue never has a step wait: a checkpoint that falls due while another is being written comes later.
func (m *machine) checkpointDue() bool {
	if m.saving != nil {
		return false
	}
	if m.checkpointEvery == 0 {
		return m.now-m.savedAt >= checkpointInterval
	}
	return m.committed/m.checkpointEvery > m.saved/m.checkpointEvery
}

// snapshot begins a checkpoint, and returns the order that the rank must be given.
func (m *machine) snapshot(from *rank, step int) cluster.Order {
	m.saving = &saving{from: from, step: step}
	return cluster.Order{Snapshot: true}
}

// secure reports whether the state of a step is on disk, or never will be. If not, it sees to that.
func (m *machine) secure(holder *rank, step int) bool {
	if m.saving == nil && step > m.saved && m.failedSaves < maxFailedSaves {
		m.ask(holder, m.snapshot(holder, step), cluster.Offered)
	}
	return m.saving == nil
}

// isLoaded reports whether the last checkpoint has been checked and is on offer. If not, it sees to that.
func (m *machine) isLoaded() bool {
	if m.restoreBytes == 0 {
		m.phase = writing
		m.do(load{})
	}
	return m.restoreBytes > 0
}

func (m *machine) stored(e stored) {
	from := m.saving.from.worker
	present := m.byID[from.Worker] != nil
	m.saving = nil
	switch {
	case e.err == nil:
		m.saved, m.savedAt, m.failedSaves, m.restoreBytes = e.step, m.now, 0, 0
	case !errors.Is(e.err, cluster.ErrTransfer):
		m.failedSaves = maxFailedSaves
	case present:
		m.failedSaves++
	}
	if e.err != nil && (m.failedSaves < maxFailedSaves || m.ending != nil) {
		m.note("step %d is not saved: %v", e.step, e.err)
	} else if e.err != nil {
		m.stop(fmt.Errorf("saving step %d: %w", e.step, e.err))
	}
	if present && m.phase != halted {
		m.release(from)
	}
}
