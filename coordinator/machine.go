package coordinator

import (
	"fmt"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/shard"
)

// rules are what the machine is told about a run before it starts.
type rules struct {
	epoch           string // differs between any two coordinator processes
	fresh           bool   // the folder holds no step
	gate            int    // workers to wait for at the first start
	streamGroups    int
	checkpointEvery int // steps, or 0 to go by the clock
	evalEvery       int
	plan            func(members []shard.Member, streamGroups int) (shard.Layout, error)
}

// Events go into the machine, and so does a cluster.Report.
type (
	// prepared says that the data is ready, and how far the run's folder has got.
	prepared struct{ steps, evalBatches, committed, evaluated, saved int }
	joined   struct{ hello *cluster.Hello }
	gone     struct{ worker string }
	ticked   struct{ elapsed time.Duration }
	// recorded answers record, loaded answers load, stored answers store, and exported answers export.
	recorded struct{}
	loaded   struct {
		step int
		size int64
	}
	stored struct {
		step int
		err  error
	}
	exported struct{}
	// stopped asks for the run to be saved and ended. It also answers any action that fails.
	stopped struct{ cause error }
)

// Actions come out of the machine.
type (
	// tell sends an order. Work still lacks its rows, and a Seat its settings.
	tell struct {
		worker string
		order  cluster.Order
		task   task
		team   int
	}
	// record writes a task's result down.
	record struct {
		task    task
		metrics shard.Metrics
	}
	// rewind forgets the results after a step.
	rewind struct{ step int }
	// load puts the newest sound checkpoint on offer.
	load struct{}
	// store fetches a state from a worker and makes it a checkpoint, in the background.
	store struct {
		worker string
		step   int
		size   int64
	}
	// export writes the adapter from the checkpoint that is loaded.
	export struct{}
	// announce says that the ranks are seated.
	announce struct{}
	note     string
	exit     struct {
		err      error
		farewell cluster.Dismissal // for workers that arrive too late
	}
)

// task is one round of work: a step, or batch number heldOut, from 1, of the evaluation after it.
type task struct{ step, heldOut int }

type phase int

const (
	halted  phase = iota // no rank works; once all have said what they hold, a layout is due
	stuck                // no layout fits the members
	seating              // the ranks are making their groups and taking the state
	working
	writing // an action's answer is awaited
	over
)

// machine makes all of a run's decisions. It reads no clock and touches no socket or file:
// an event goes in, and what to do about it comes out.
type machine struct {
	rules
	prepared // zero until the data is ready; its counts then move with the run

	now     time.Duration
	actions []any

	workers []*member // oldest first
	byID    map[string]*member

	phase      phase
	generation int
	owed       map[*rank]cluster.Kind // the answer that each busy rank has yet to give
	asked      time.Duration          // when owed was last added to
	grown      bool                   // a worker waits for the next step boundary
	vetted     bool                   // a layout has been tried ahead of the data
	started    bool                   // a generation has been seated

	layout  shard.Layout
	seats   []*rank // by rank
	task    task
	metrics shard.Metrics

	saving       *saving
	savedAt      time.Duration
	failedSaves  int
	restoreBytes int64 // the size of the checkpoint that is loaded, or 0

	setbacks int   // generations lost in a row with no member to blame
	spoilt   int   // the last step that was not finite
	ending   error // why the run is being stopped
	endingAt time.Duration
}

func newMachine(r rules) *machine {
	return &machine{rules: r, byID: map[string]*member{}, owed: map[*rank]cluster.Kind{}}
}

// handle takes one event and returns what must be done, in order.
func (m *machine) handle(event any) []any {
	m.actions = nil
	if m.phase == over {
		return nil
	}
	switch e := event.(type) {
	case prepared:
		m.prepared, m.savedAt = e, m.now
	case joined:
		m.join(e.hello)
	case cluster.Report:
		m.report(e)
	case cluster.Rumour:
		if w := m.byID[e.Worker]; w != nil {
			w.suspect = e.Dead
		}
	case gone:
		if w := m.byID[e.worker]; w != nil {
			m.evict(w, "its connection closed")
		}
	case ticked:
		m.tick(e.elapsed)
	case recorded:
		m.commit()
	case loaded:
		m.phase, m.saved, m.restoreBytes = halted, e.step, e.size
	case stored:
		m.stored(e)
	case exported:
		m.end(nil, cluster.Dismissal{Then: cluster.Succeed, Reason: "the run is done"})
	case stopped:
		m.stop(e.cause)
	default:
		panic(fmt.Sprintf("coordinator: unknown event %T", event))
	}
	m.advance()
	return m.actions
}

// advance moves on once every rank has answered.
func (m *machine) advance() {
	if len(m.owed) > 0 {
		return
	}
	switch m.phase {
	case halted:
		m.reform()
	case seating:
		m.do(announce{})
		m.assign(false)
	case working:
		m.phase = writing
		m.do(record{m.task, m.metrics})
	}
}

func (m *machine) do(action any) { m.actions = append(m.actions, action) }

func (m *machine) note(format string, args ...any) { m.do(note(fmt.Sprintf(format, args...))) }

// order addresses an order to a rank.
func (m *machine) order(r *rank, o cluster.Order) {
	o.Device, o.Generation = r.index, m.generation
	m.do(tell{worker: r.worker.Worker, order: o, task: m.task, team: r.team})
}

// ask is order, for one whose answer the machine waits for.
func (m *machine) ask(r *rank, o cluster.Order, answer cluster.Kind) {
	m.owed[r], m.asked = answer, m.now
	m.order(r, o)
}

// stop begins to save and end the run. The first cause stands.
func (m *machine) stop(cause error) {
	if m.ending == nil {
		m.ending, m.endingAt = cause, m.now
		m.regroup()
	}
}

// end sends every worker away.
func (m *machine) end(err error, d cluster.Dismissal) {
	for _, w := range m.workers {
		m.do(tell{worker: w.Worker, order: cluster.Order{Dismissal: &d}})
	}
	m.phase = over
	clear(m.owed)
	m.do(exit{err, d})
}

// giveUp ends a run that was stopped. Unless that is for good, the workers keep the state and
// wait for the coordinator's return.
func (m *machine) giveUp() {
	if m.saved > 0 {
		m.note("step %d is saved, and the same command goes on from there", m.saved)
	}
	d := cluster.Dismissal{Then: cluster.Rejoin, Reason: "the coordinator stopped: " + m.ending.Error()}
	if cluster.IsPermanent(m.ending) {
		d.Then = cluster.Abandon
	}
	m.end(m.ending, d)
}
