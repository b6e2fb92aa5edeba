package coordinator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

const (
	// gatherTime is how long a restarted coordinator waits for more of its workers once one is back.
	gatherTime  = 2 * time.Second
	maxSetbacks = 4
)

// regroup begins a generation: every rank drops what it is doing and says which state it holds.
func (m *machine) regroup() {
	m.generation++
	m.phase, m.grown = halted, false
	for _, r := range m.seats {
		r.seated = false
	}
	m.seats, m.layout = nil, shard.Layout{}
	clear(m.owed)
	for r := range m.ranks() {
		m.ask(r, cluster.Order{Halt: true}, cluster.Halted)
	}
}

// setback regroups after a failure that no loss of a member explains, unless that has been tried enough.
func (m *machine) setback(reason string) {
	if m.setbacks++; m.setbacks > maxSetbacks {
		m.stop(fmt.Errorf("step %d failed %d times, last because %s", m.committed+1, m.setbacks, reason))
		return
	}
	m.note("regrouping: %s", reason)
	m.regroup()
}

// reform decides what follows a halt. Each early return waits for something that brings it back here.
func (m *machine) reform() {
	holder, step := m.newest()
	switch {
	case m.ending != nil:
		if m.secure(holder, step) {
			m.giveUp()
		}
		return
	case m.steps > 0 && step == m.steps && m.next() == (task{}):
		if m.secure(holder, step) && m.isLoaded() {
			m.phase = writing
			m.do(export{})
		}
		return
	case holder != nil && !holder.staying() && !m.secure(holder, step):
		return
	}
	for _, w := range slices.Clone(m.workers) {
		m.release(w)
	}
	if !m.gathered() {
		return
	}
	if m.steps == 0 {
		// A run with nothing to save need not wait for its data to be told that it does not fit.
		if m.fresh && !m.vetted {
			m.vetted = true
			m.arrange()
		}
		return
	}
	layout, seats := m.arrange()
	if seats == nil {
		return
	}
	source := slices.IndexFunc(seats, func(r *rank) bool { return holder != nil && r.holds == holder.holds })
	if source < 0 && !(m.secure(holder, step) && m.isLoaded()) {
		return
	}
	if step < m.committed {
		if m.saving != nil { // it must not land beyond the last result
			return
		}
		m.note("no worker holds step %d: going back to step %d", m.committed, step)
		m.committed, m.evaluated = step, min(m.evaluated, step)
		m.do(rewind{step})
	}
	m.seat(layout, seats, source)
}

// newest finds the latest state there is, in a rank that stays if one has it, or else in the last checkpoint.
func (m *machine) newest() (holder *rank, step int) {
	step = m.saved
	for r := range m.ranks() {
		if r.holds == (cluster.Mark{}) || r.holds.Step > m.committed || r.holds.Step < step {
			continue
		}
		if holder == nil || r.holds.Step > step || r.staying() && !holder.staying() {
			holder, step = r, r.holds.Step
		}
	}
	return holder, step
}

// present counts the workers that could train, and tells how long the first has been ready.
func (m *machine) present() (count int, longest time.Duration) {
	for _, w := range m.workers {
		if w.ready && slices.ContainsFunc(w.ranks, (*rank).staying) {
			count, longest = count+1, max(longest, m.now-w.readyAt)
		}
	}
	return count, longest
}

// gathered reports whether there are workers enough. Only a run's first start insists on the gate.
func (m *machine) gathered() bool {
	count, longest := m.present()
	return count >= m.gate || count > 0 && (m.started || m.committed > 0 && longest >= gatherTime)
}

// arrange plans a layout and lists its devices by rank. It gives none if nothing fits.
func (m *machine) arrange() (shard.Layout, []*rank) {
	var ranks []*rank
	var members []shard.Member
	sharing := map[string]int64{} // CPU workers of one node share its memory
	for r := range m.ranks() {
		if r.staying() {
			ranks = append(ranks, r)
			if r.Backend == "cpu" {
				sharing[r.worker.Node]++
			}
		}
	}
	for _, r := range ranks {
		members = append(members, lent(r.worker.Hello, r.Info, max(sharing[r.worker.Node], 1)))
	}
	count, _ := m.present()
	asAsked := !m.started && count >= m.gate
	layout, err := m.plan(members, m.streamGroups)
	if err != nil && !asAsked && m.streamGroups != 0 {
		layout, err = m.plan(members, 0)
	}
	switch {
	case err != nil && asAsked:
		m.stop(cluster.Permanent(err))
		return layout, nil
	case err != nil:
		m.note("waiting for more workers: %v", err)
		m.phase = stuck
		return layout, nil
	}
	var seats []*rank
	for team, places := range layout.Teams {
		for _, place := range places {
			ranks[place.Member].team = team
			seats = append(seats, ranks[place.Member])
		}
	}
	return layout, seats
}

// lent is a device with as much of its share of the free memory as its worker lets the run use.
func lent(h *cluster.Hello, d device.Info, sharers int64) shard.Member {
	d.Memory = min(d.Memory/sharers, cmp.Or(h.MaxMemory, d.Memory))
	return shard.MemberOf(h.Node, d)
}

// seat starts the generation from the state of rank source or, if that is negative, from the checkpoint.
func (m *machine) seat(layout shard.Layout, seats []*rank, source int) {
	m.phase, m.layout, m.seats, m.started, m.task = seating, layout, seats, true, task{}
	restore := int64(0)
	if source < 0 {
		source, restore = 0, m.restoreBytes
	}
	m.restoreBytes = 0
	seed := restore > 0 || slices.ContainsFunc(seats, func(r *rank) bool { return r.holds != seats[source].holds })
	start := cluster.Mark{Lineage: fmt.Sprintf("%s-%d", m.epoch, m.generation), Step: m.committed}
	for i, r := range seats {
		seat := &cluster.Seat{Layout: layout, Rank: i, Start: start, Seed: seed, Source: i == source}
		if seat.Source {
			seat.Restore = restore
		}
		r.seated = true
		m.ask(r, cluster.Order{Seat: seat}, cluster.Done)
	}
}
