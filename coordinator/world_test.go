package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

const simTick = 250 * time.Millisecond

// world simulates workers, a network and a disk around a machine, and checks every action
// against what must hold whatever the faults.
type world struct {
	t      testing.TB
	random *rand.Rand
	rules  rules
	steps  int
	jitter bool // messages take a few ticks
	now    time.Duration
	log    []string

	machine *machine // nil while the coordinator is down
	starts  int
	result  *exit

	workers []*simWorker
	ids     int

	committed   int
	evaluated   []int
	checkpoints []simState // oldest first
	damaged     bool       // the newest is
	diskFull    bool
	offer       simState
	storing     *simStore
	adapter     *simState
	rewinds     int
}

// simState stands for a training state. Ranks with other bits would drift apart.
type simState struct {
	valid bool
	step  int
	bits  uint64
}

type simStore struct {
	store
	from  *simWorker
	state simState
	due   time.Duration
}

type simWorker struct {
	name, id  string // id is empty between connections
	ranks     []*simRank
	inbox     []cluster.Order
	outbox    []cluster.Report
	ready     bool
	leaving   bool
	exited    bool
	frozen    time.Duration // until when it neither runs nor is heard
	snapshot  simState
	blameless bool // nothing has been done to it that could deserve eviction
}

type simRank struct {
	worker   *simWorker
	queue    []cluster.Order
	halt     int // the newest generation that it has heard of
	holds    cluster.Mark
	state    simState
	progress uint64
	pace     int // ticks that a task takes
	spent    int
	waiting  *cluster.Order // in a collective
	peers    int
	gradient uint64
	hung     bool
	failing  bool
	spoils   int // so many steps
	breaks   int // so many collectives
}

func newWorld(t testing.TB, seed uint64, steps int, r rules) *world {
	r.plan, r.evalEvery = simPlan, cmp.Or(r.evalEvery, steps+1)
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), steps: steps, rules: r}
	w.start()
	return w
}

// simPlan seats at most 6 ranks, in teams of the size asked for.
func simPlan(members []shard.Member, streamGroups int) (l shard.Layout, err error) {
	size := max(streamGroups, 1)
	if size > len(members) {
		return l, errors.New("too few devices")
	}
	for first := 0; first+size <= min(len(members), 6); first += size {
		var team []shard.Seat
		for i := range size {
			team = append(team, shard.Seat{Member: first + i})
		}
		l.Teams = append(l.Teams, team)
	}
	return l, nil
}

func (w *world) check(ok bool, format string, args ...any) {
	if !ok {
		w.t.Helper()
		w.t.Fatalf("%s\nat %v, after:\n%s", fmt.Sprintf(format, args...), w.now, strings.Join(w.log[max(len(w.log)-40, 0):], "\n"))
	}
}

func (w *world) say(text string) { w.log = append(w.log, fmt.Sprint(w.now, " ", text)) }

func (w *world) said(text string) bool {
	return slices.ContainsFunc(w.log, func(line string) bool { return strings.Contains(line, text) })
}

func (w *world) start() {
	w.starts++
	w.rules.epoch = fmt.Sprint(w.starts)
	w.machine, w.result = newMachine(w.rules), nil
	p := prepared{steps: w.steps, committed: w.committed, saved: w.load().step}
	if w.rules.evalEvery <= w.steps {
		p.evalBatches = 2
	}
	if n := len(w.evaluated); n > 0 {
		p.evaluated = w.evaluated[n-1]
	}
	if w.steps > 0 { // otherwise the data is never ready
		w.send(p)
	}
}

// crash ends the coordinator. Workers get what it had already sent, or only some of that.
func (w *world) crash() {
	w.machine, w.storing = nil, nil
	for _, worker := range w.workers {
		if w.result == nil {
			worker.inbox = worker.inbox[:w.random.IntN(len(worker.inbox)+1)]
		}
		if worker.id != "" {
			worker.inbox = append(worker.inbox, cluster.Order{Dismissal: &cluster.Dismissal{Then: cluster.Rejoin}})
		}
	}
}

func (w *world) load() loaded {
	if n := len(w.checkpoints); w.damaged && n > 0 {
		w.checkpoints = w.checkpoints[:n-1]
	}
	w.damaged, w.offer = false, simState{valid: true}
	if n := len(w.checkpoints); n > 0 {
		w.offer = w.checkpoints[n-1]
	}
	return loaded{w.offer.step, 1}
}

func (w *world) send(event any) {
	if w.machine == nil {
		return
	}
	var answers []any
	for _, action := range w.machine.handle(event) {
		if answer := w.perform(action); answer != nil {
			answers = append(answers, answer)
		}
	}
	for _, answer := range answers {
		w.send(answer)
	}
	if w.result != nil && w.machine != nil {
		w.crash()
	}
}

func (w *world) find(id string) *simWorker {
	if i := slices.IndexFunc(w.workers, func(worker *simWorker) bool { return worker.id == id }); i >= 0 {
		return w.workers[i]
	}
	return nil
}

func (w *world) perform(action any) any {
	switch a := action.(type) {
	case tell:
		if worker := w.find(a.worker); worker != nil {
			d := a.order.Dismissal
			w.check(d == nil || !worker.blameless || !strings.Contains(d.Reason, "evicted"), "%s is healthy, but %v", worker.name, d)
			worker.inbox = append(worker.inbox, a.order)
		}
	case record:
		return w.record(a.task)
	case rewind:
		w.check(w.storing == nil, "a return to step %d while a checkpoint is being written", a.step)
		for r := range w.machine.ranks() {
			w.check(r.holds.Step <= a.step || r.holds.Step > w.committed, "a return to step %d, though %s holds %d", a.step, r, r.holds.Step)
		}
		w.committed, w.rewinds = a.step, w.rewinds+1
		w.evaluated = slices.DeleteFunc(w.evaluated, func(step int) bool { return step > a.step })
	case load:
		return w.load()
	case store:
		w.check(w.storing == nil, "two checkpoints at once")
		w.storing = &simStore{store: a, from: w.find(a.worker), due: w.now + time.Duration(w.random.IntN(8))*simTick}
		if from := w.storing.from; from != nil {
			w.storing.state = from.snapshot
			w.check(from.snapshot.valid && from.snapshot.step == a.step, "checkpoint %d would hold %+v", a.step, from.snapshot)
		}
	case export:
		w.adapter = new(w.offer)
		return exported{}
	case note:
		w.say(string(a))
	case exit:
		w.say(fmt.Sprint("exit: ", a.err))
		w.result = &a
	}
	if n := len(w.checkpoints); n > 0 {
		w.check(w.checkpoints[n-1].step <= w.committed, "a checkpoint is ahead of the results")
	}
	return nil
}

func (w *world) record(t task) any {
	switch {
	case w.diskFull:
		return stopped{errors.New("disk full")}
	case t.heldOut == 0:
		w.check(t.step == w.committed+1, "step %d is recorded after step %d", t.step, w.committed)
		w.committed++
	case t.heldOut == 2:
		w.check(t.step == w.committed && !slices.Contains(w.evaluated, t.step), "an evaluation of step %d after %v", t.step, w.evaluated)
		w.evaluated = append(w.evaluated, t.step)
	}
	return recorded{}
}

func (w *world) add(devices int) *simWorker {
	w.ids++
	worker := &simWorker{name: fmt.Sprint("w", w.ids), blameless: true}
	for range devices {
		worker.ranks = append(worker.ranks, &simRank{worker: worker, pace: 1})
	}
	w.workers = append(w.workers, worker)
	return worker
}

// hangUp closes a worker's connection, which the coordinator sees at once.
func (w *world) hangUp(worker *simWorker) {
	id := worker.id
	worker.id, worker.ready, worker.inbox, worker.outbox = "", false, nil, nil
	for _, r := range worker.ranks {
		// Orders that it has taken are carried out, but for those that need the connection.
		for _, o := range r.queue {
			if o.Apply && !r.hung {
				r.apply()
			}
		}
		r.queue, r.waiting, r.halt, r.spent = nil, nil, 0, 0
		worker.exited = worker.exited || r.hung
	}
	w.send(gone{id})
}

func (w *world) kill(worker *simWorker) {
	worker.exited, worker.blameless = true, false
	w.hangUp(worker)
}

// run lets time pass until done says so, which it must within limit.
func (w *world) run(limit time.Duration, what string, done func() bool) {
	w.t.Helper()
	for end := w.now + limit; !done(); w.tick() {
		w.check(w.now < end, "%s: not within %v", what, limit)
	}
}

func (w *world) tick() {
	w.now += simTick
	for _, worker := range w.workers {
		if worker.frozen <= w.now && !worker.exited {
			w.live(worker)
		}
	}
	w.workers = slices.DeleteFunc(w.workers, func(worker *simWorker) bool { return worker.exited })
	w.collect()
	if s := w.storing; s != nil && s.due <= w.now {
		w.storing = nil
		switch {
		case s.from == nil || s.from.id != s.worker || s.from.frozen > w.now:
			w.send(stored{s.step, cluster.ErrTransfer})
		case w.diskFull:
			w.send(stored{s.step, errors.New("disk full")})
		default:
			w.checkpoints, w.damaged = append(w.checkpoints, s.state), false
			w.send(stored{s.step, nil})
		}
	}
	w.send(ticked{simTick})
}

func (w *world) prompt() bool { return !w.jitter || w.random.IntN(4) > 0 }

func (w *world) live(worker *simWorker) {
	if worker.id == "" {
		if worker.exited = worker.leaving; w.machine != nil && !worker.exited {
			w.ids++
			worker.id = fmt.Sprint(worker.name, "c", w.ids)
			w.send(joined{&cluster.Hello{Worker: worker.id, Name: worker.name, Devices: make([]device.Info, len(worker.ranks))}})
		}
		return
	}
	for ; len(worker.inbox) > 0 && w.prompt(); worker.inbox = worker.inbox[1:] {
		o := worker.inbox[0]
		if o.Dismissal != nil {
			worker.exited = o.Dismissal.Then != cluster.Rejoin
			w.hangUp(worker)
			return
		}
		r := worker.ranks[o.Device]
		if r.queue = append(r.queue, o); o.Halt {
			r.halt = o.Generation
		}
	}
	beat := cluster.Report{Kind: cluster.Beat}
	for _, r := range worker.ranks {
		w.obey(r)
		vitals := cluster.Vitals{Progress: r.progress}
		if r.failing {
			vitals.Reading = &cluster.Reading{Failure: "ECC errors"}
		}
		beat.Vitals = append(beat.Vitals, vitals)
	}
	worker.report(beat)
	if !worker.ready && w.prompt() {
		worker.ready = true
		worker.report(cluster.Report{Kind: cluster.Ready})
	}
	if w.prompt() {
		reports := worker.outbox
		worker.outbox = nil
		for _, report := range reports {
			w.send(report)
		}
	}
}

func (worker *simWorker) report(r cluster.Report) {
	r.Worker = worker.id
	worker.outbox = append(worker.outbox, r)
}

func (r *simRank) answer(o cluster.Order, report cluster.Report) {
	report.Device, report.Generation = o.Device, o.Generation
	r.worker.report(report)
}

func (r *simRank) apply() {
	r.state.step, r.state.bits = r.state.step+1, r.state.bits*31+r.gradient
	r.holds.Step++
}

func (w *world) obey(r *simRank) {
	if r.waiting != nil && r.waiting.Generation < r.halt {
		r.waiting = nil
	}
	for ; len(r.queue) > 0 && r.waiting == nil && !r.hung; r.queue, r.spent = r.queue[1:], 0 {
		o := &r.queue[0]
		if o.Halt {
			r.answer(*o, cluster.Report{Kind: cluster.Halted, Holds: r.holds})
		}
		if o.Apply {
			r.apply()
		}
		if o.Snapshot {
			r.worker.snapshot = r.state
			r.answer(*o, cluster.Report{Kind: cluster.Offered, Size: 1})
		}
		o.Apply, o.Snapshot = false, false
		if o.Seat == nil && o.Work == nil || o.Generation < r.halt {
			continue
		}
		if r.progress, r.spent = r.progress+1, r.spent+1; o.Work != nil && r.spent < r.pace {
			return
		}
		if r.waiting = o; o.Seat != nil {
			if r.peers = o.Seat.Layout.Ranks(); o.Seat.Restore > 0 {
				r.state, r.holds = w.offer, o.Seat.Start
			}
		}
	}
}

// collect ends the collective that all of a generation's ranks have reached, if there is one.
func (w *world) collect() {
	if w.machine == nil {
		return
	}
	var ranks []*simRank
	for _, worker := range w.workers {
		for _, r := range worker.ranks {
			if r.waiting != nil && r.waiting.Generation == w.machine.generation && worker.frozen <= w.now && w.machine.byID[worker.id] != nil {
				ranks = append(ranks, r)
			}
		}
	}
	if len(ranks) == 0 || len(ranks) < ranks[0].peers {
		return
	}
	report, gradient, state := cluster.Report{Kind: cluster.Done}, w.random.Uint64(), ranks[0].state
	for _, r := range ranks {
		switch seat := r.waiting.Seat; {
		case seat != nil && seat.Source:
			state = r.state
		case seat == nil && r.spoils > 0:
			r.spoils--
			report = cluster.Report{Kind: cluster.Spoilt, Culprits: []int{slices.Index(ranks, r)}}
		case r.breaks > 0:
			r.breaks--
			report = cluster.Report{Kind: cluster.Failed, Reason: "a link broke"}
		}
	}
	for _, r := range ranks {
		o := *r.waiting
		r.waiting, r.gradient = nil, gradient
		if r.answer(o, report); report.Kind != cluster.Done {
			continue
		}
		step := 0
		if o.Seat != nil {
			if r.holds, step = o.Seat.Start, o.Seat.Start.Step; o.Seat.Seed {
				r.state = state
			}
		} else if step = o.Work.Step; !o.Work.HeldOut {
			step--
		}
		w.check(r.state == state && state.valid && state.step == step, "%s works from %+v, its peers from %+v, and step %d is meant", r.worker.name, r.state, state, step)
	}
}
