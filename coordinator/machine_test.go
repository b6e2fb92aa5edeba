package coordinator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ndlora/ndl/cluster"
)

const forever = 1000 * time.Hour

// training is a world of single-device workers that has reached step 5 of 1000.
func training(t *testing.T, workers int, r rules) *world {
	r.gate = workers
	w := newWorld(t, 1, 1000, r)
	for range workers {
		w.add(1)
	}
	w.run(time.Minute, "the start", func() bool { return w.committed == 5 })
	return w
}

// goesOn checks that two more steps are committed within a limit, and that none is lost.
func (w *world) goesOn(limit time.Duration) {
	w.t.Helper()
	step := w.committed + 2
	w.run(limit, "going on", func() bool { return w.committed >= step })
	w.check(w.rewinds == 0, "steps were lost")
}

func (w *world) ends(want string) {
	w.t.Helper()
	w.run(time.Hour, "the end", func() bool { return w.result != nil })
	w.check(strings.Contains(fmt.Sprint(w.result.err), want), "the run ended with %v, want %q", w.result.err, want)
}

func (w *world) lastSaved() int { return w.checkpoints[len(w.checkpoints)-1].step }

func (w *world) leave(worker *simWorker) {
	worker.leaving = true
	worker.report(cluster.Report{Kind: cluster.Leaving})
}

func TestTrainingGoesOnSoonAfterAFault(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*world, *simWorker)
		limit time.Duration
		note  string
	}{
		"kill":  {(*world).kill, 3 * time.Second, "lost worker w1: its connection closed"},
		"leave": {(*world).leave, 3 * time.Second, "worker w1 is leaving"},
		"drain": {func(_ *world, v *simWorker) { v.ranks[0].failing = true }, 3 * time.Second, "draining GPU 0 of worker w1: ECC errors"},
		"nan":   {func(_ *world, v *simWorker) { v.ranks[0].spoils = 1 }, 4 * time.Second, "step 6 is not finite on rank 0"},
		"freeze": {func(_ *world, v *simWorker) { v.frozen, v.blameless = forever, false },
			23 * time.Second, "lost worker w1: it has been silent"},
		"vanish": {func(w *world, v *simWorker) {
			v.frozen, v.blameless = forever, false
			w.send(cluster.Rumour{Worker: v.id, Dead: true})
		}, 15 * time.Second, "gossip finds it dead"},
		"hang": {func(_ *world, v *simWorker) { v.ranks[0].hung, v.blameless = true, false },
			29 * time.Second, "GPU 0 of worker w1 hangs"},
		"restart": {func(w *world, _ *simWorker) {
			w.tick() // the last commit arrives
			w.crash()
			w.start()
		}, 5 * time.Second, "worker w1 joined"},
	} {
		t.Run(name, func(t *testing.T) {
			w := training(t, 3, rules{streamGroups: 3})
			w.log = nil
			c.fault(w, w.workers[0])
			w.goesOn(c.limit)
			w.check(w.said(c.note), "no note says %q", c.note)
		})
	}
}

func TestASlowWorkerStays(t *testing.T) {
	w := training(t, 3, rules{})
	slow := w.workers[1]
	slow.ranks[0].pace = int(10 * time.Minute / simTick)
	w.send(cluster.Rumour{Worker: slow.id, Dead: true})
	generation := w.machine.generation
	w.goesOn(time.Hour)
	w.check(w.machine.generation == generation, "the run regrouped")
}

func TestAPausedCoordinatorBlamesNobody(t *testing.T) {
	w := training(t, 2, rules{})
	w.send(ticked{time.Hour})
	w.goesOn(2 * time.Second)
}

func TestASpareComesAndGoesUnnoticed(t *testing.T) {
	w := training(t, 7, rules{})
	generation := w.machine.generation
	w.kill(w.workers[6])
	w.goesOn(2 * time.Second)
	w.check(w.machine.generation == generation, "the run regrouped")
}

func TestTheGateHoldsOnlyTheFirstStart(t *testing.T) {
	w := newWorld(t, 1, 1000, rules{gate: 2})
	w.add(4)
	w.run(time.Hour, "waiting", func() bool { return w.now > time.Minute })
	w.check(w.committed == 0, "the run began with one worker of two")
	w.add(1)
	w.goesOn(5 * time.Second)
	w.kill(w.workers[1])
	w.tick()
	w.crash()
	w.start()
	w.goesOn(gatherTime + 3*time.Second)
}

func TestTheLastWorkersHandOverTheState(t *testing.T) {
	w := training(t, 2, rules{})
	for _, worker := range w.workers {
		w.leave(worker)
	}
	w.run(10*time.Second, "leaving", func() bool { return len(w.workers) == 0 })
	w.add(1)
	w.goesOn(5 * time.Second)
}

func TestWithNoSurvivorTheCheckpointServes(t *testing.T) {
	for damaged, want := range map[bool]int{false: 20, true: 10} {
		w := training(t, 1, rules{checkpointEvery: 10})
		w.run(time.Minute, "two checkpoints", func() bool { return len(w.checkpoints) == 2 && w.committed > 20 })
		w.kill(w.workers[0])
		w.damaged = damaged
		w.add(1)
		w.run(time.Minute, "the return", func() bool { return w.rewinds == 1 })
		w.check(w.committed == want, "the run went back to step %d, want %d", w.committed, want)
	}
}

func TestTheRunSavesAndStops(t *testing.T) {
	for want, fault := range map[string]func(*world){
		"step 6 is not finite on rank 1 (GPU 0 of worker w2), for the second time": func(w *world) { w.workers[1].ranks[0].spoils = 2 },
		"step 6 failed 5 times, last because":                                      func(w *world) { w.workers[1].ranks[0].breaks = 100 },
		"context canceled": func(w *world) {
			w.workers[0].frozen, w.workers[0].blameless = forever, false
			w.send(stopped{context.Canceled})
		},
	} {
		w := training(t, 2, rules{})
		fault(w)
		began := w.now
		w.ends(want)
		w.check(w.lastSaved() == 5 && w.committed == 5, "step %d is saved of %d, want 5", w.lastSaved(), w.committed)
		w.check(w.now-began < endingLimit, "it took until %v", w.now)
	}
}

func TestReportsOfAnOldGenerationAreDropped(t *testing.T) {
	w := training(t, 1, rules{})
	generation := w.machine.generation
	for _, kind := range []cluster.Kind{cluster.Done, cluster.Spoilt, cluster.Failed} {
		w.send(cluster.Report{Kind: kind, Worker: w.workers[0].id, Generation: generation - 1})
		w.check(w.committed == 5 && w.machine.generation == generation, "a report of kind %d was heeded", kind)
	}
}

func TestNoReturnWhileACheckpointIsLanding(t *testing.T) {
	w := training(t, 2, rules{checkpointEvery: 100})
	stale, holder := w.workers[1], w.workers[0]
	stale.frozen, stale.blameless = forever, false
	w.run(time.Hour, "a checkpoint", func() bool { return w.storing != nil })
	landing := w.storing
	landing.due = forever
	w.kill(holder)
	stale.frozen = 0 // it comes back with step 5
	until := w.now + time.Minute
	w.run(time.Hour, "waiting", func() bool { return w.now > until })

	w.storing, w.checkpoints = nil, append(w.checkpoints, landing.state)
	w.send(stored{landing.step, nil})
	w.run(time.Minute, "going on", func() bool { return w.committed > 105 })
}

func TestStreamGroupsAreFirmAtTheStart(t *testing.T) {
	w := newWorld(t, 1, 10, rules{gate: 1, streamGroups: 3})
	w.add(2)
	w.ends("too few devices")
}

// inject does one thing to the world, at random.
func (w *world) inject() {
	if w.random.IntN(6) == 0 || len(w.workers) == 0 {
		w.add(1 + w.random.IntN(3))
		return
	}
	victim := w.workers[w.random.IntN(len(w.workers))]
	r := victim.ranks[w.random.IntN(len(victim.ranks))]
	faults := []func(){
		func() { w.kill(victim) },
		func() { victim.blameless = false; w.hangUp(victim) },
		func() { victim.blameless, victim.frozen = false, w.now+time.Duration(w.random.IntN(200))*simTick },
		func() { victim.blameless, r.hung = false, true },
		func() { w.leave(victim) },
		func() { r.failing = true },
		func() { r.spoils++ },
		func() { r.breaks++ },
		func() { r.pace = 1 + w.random.IntN(30) },
		func() { w.send(cluster.Rumour{Worker: victim.id, Dead: w.random.IntN(3) > 0}) },
		func() { w.send(stopped{context.Canceled}) },
		func() { w.damaged = true },
		func() { w.diskFull = !w.diskFull },
		func() {
			for _, worker := range w.workers {
				w.kill(worker)
			}
		},
		func() {
			if w.machine != nil {
				w.crash()
			}
		},
	}
	i := w.random.IntN(len(faults))
	w.say(fmt.Sprintf("fault %d on %s", i, victim.name))
	faults[i]()
}

// TestFaultSchedules checks, beside all that world checks along the way, that every run ends
// once the faults do, with each step applied once and each evaluation made once.
func TestFaultSchedules(t *testing.T) {
	const steps = 24
	schedules, rewinds, restarts := 5000, 0, 0
	if testing.Short() {
		schedules = 300
	}
	for seed := range uint64(schedules) {
		r := rules{gate: 1 + int(seed%2), streamGroups: int(seed % 3), checkpointEvery: int(seed % 5), evalEvery: int(seed % 7)}
		w := newWorld(t, seed, steps, r)
		w.say(fmt.Sprint("seed ", seed))
		t.Cleanup(func() {
			if t.Failed() && w.adapter == nil {
				t.Log("the seed is", seed)
			}
		})
		w.jitter = true
		w.add(2)
		w.add(1)
		calm, odds := time.Duration(w.random.IntN(400))*simTick, 2+w.random.IntN(20)
		w.run(time.Hour, "the end of the run", func() bool {
			switch {
			case w.adapter != nil:
				return true
			case w.now < calm && w.random.IntN(odds) == 0:
				w.inject()
			case w.machine == nil && w.random.IntN(4) == 0:
				w.diskFull = false
				w.start()
			case w.now > calm && len(w.workers) < 2:
				w.add(2)
			}
			return false
		})
		var due []int
		for step := 1; step <= steps && r.evalEvery > 0; step++ {
			if step%r.evalEvery == 0 || step == steps {
				due = append(due, step)
			}
		}
		w.check(w.committed == steps && w.adapter.step == steps, "%d steps are recorded, and the adapter has %d", w.committed, w.adapter.step)
		w.check(slices.Equal(w.evaluated, due), "evaluations after %v, want %v", w.evaluated, due)
		rewinds, restarts = rewinds+w.rewinds, restarts+w.starts-1
	}
	if rewinds < schedules/10 || restarts < schedules/10 {
		t.Errorf("only %d returns to a checkpoint and %d restarts: the schedules are too tame", rewinds, restarts)
	}
}

func TestALayoutIsRefusedAheadOfTheDataOnlyInAFreshRun(t *testing.T) {
	for _, fresh := range []bool{true, false} {
		w := newWorld(t, 1, 0, rules{fresh: fresh, gate: 1, streamGroups: 2})
		w.add(1)
		w.run(time.Hour, "a minute", func() bool { return w.result != nil || w.now > time.Minute })
		w.check((w.result != nil) == fresh, "fresh is %t, and the result is %v", fresh, w.result)
		if fresh {
			w.ends("too few devices")
		}
	}
}
