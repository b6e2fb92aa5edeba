package cpu

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// patience is how long a core polls before it sleeps. It spans the gap between two
// operations of a decoding step, where waking a thread would cost more than the operation.
const patience = 100 * time.Microsecond

// worker is what one core has to itself.
type worker struct {
	*kernel.Set
	scratch
	strip    kernel.Strip
	wishes   wishes
	progress *atomic.Uint64
	_        [cacheLine]byte
}

// team shares a range of items between the calling goroutine and its helpers. The caller
// waits only for items that a helper has begun, so a helper that gets no core delays nothing.
type team struct {
	workers  []worker // the first is the caller's
	progress atomic.Uint64

	do    func(w *worker, lo, hi int)
	n     int
	grain atomic.Int64
	// unclaimed counts the items left in its low half, and the jobs so far in its high half,
	// so that a claim worked out for one job cannot succeed on the next.
	unclaimed  atomic.Uint64
	unfinished atomic.Int64

	wake     chan struct{} // one token for each helper that should look for work
	finished chan struct{} // a helper has finished a job's last item
	helpers  sync.WaitGroup
	stop     func()
}

func newTeam(cores int, set *kernel.Set) *team {
	t := &team{workers: make([]worker, cores), wake: make(chan struct{}, cores-1), finished: make(chan struct{}, 1)}
	for i := range t.workers {
		w := &t.workers[i]
		w.Set, w.progress = set, &t.progress
		if i > 0 {
			t.helpers.Go(func() { t.help(w) })
		}
	}
	t.stop = sync.OnceFunc(func() {
		close(t.wake)
		t.helpers.Wait()
		for i := range t.workers {
			t.workers[i].release()
		}
	})
	return t
}

// run calls do on ranges that cover 0 to n. All but the last are multiples of grain.
func (t *team) run(n, grain int, do func(w *worker, lo, hi int)) {
	if n == 0 {
		return
	}
	if n < 2*grain {
		t.workers[0].perform(do, 0, n)
		return
	}
	t.do, t.n = do, n
	t.grain.Store(int64(grain))
	t.unfinished.Store(int64(n))
	t.unclaimed.Add(1<<32 + uint64(n))
	for range min(n/grain-1, cap(t.wake)) - len(t.wake) {
		t.wake <- struct{}{}
	}
	if !t.work(&t.workers[0]) {
		poll(func() bool { return len(t.finished) > 0 })
		<-t.finished
	}
}

func (t *team) help(w *worker) {
	for range t.wake {
		for poll(func() bool { return uint32(t.unclaimed.Load()) > 0 }) {
			if t.work(w) {
				t.finished <- struct{}{}
			}
		}
	}
}

// work claims ranges until none is left, and reports whether it finished the job. The ranges
// shrink as the job does: long ones stream well, and short ones let all cores end together.
func (t *team) work(w *worker) (last bool) {
	for {
		state := t.unclaimed.Load()
		left := int(uint32(state))
		if left == 0 {
			return false
		}
		count := min(left, roundUp(ceilDiv(left, 2*len(t.workers)), int(t.grain.Load())))
		if !t.unclaimed.CompareAndSwap(state, state-uint64(count)) {
			continue
		}
		w.perform(t.do, t.n-left, t.n-left+count)
		if t.unfinished.Add(int64(-count)) == 0 {
			return true
		}
	}
}

func (w *worker) perform(do func(w *worker, lo, hi int), lo, hi int) {
	w.reset()
	do(w, lo, hi)
	w.progress.Add(1)
}

// poll reports whether ready came true within patience.
func poll(ready func() bool) bool {
	for start := time.Now(); !ready(); {
		if time.Since(start) > patience {
			return false
		}
	}
	return true
}
