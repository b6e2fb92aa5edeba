//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/standin"
)

const rewound = "going back to step"

// has waits until so many devices are past loading.
func (s *site) has(devices int) {
	s.t.Helper()
	await(s.t, "workers to load", func() bool {
		loaded := slices.DeleteFunc(s.status().Workers, func(w coordinator.Worker) bool { return w.Devices[0].State == "loading" })
		return len(loaded) == devices
	})
}

// withFaultyWorker starts a run of two workers, and injects a fault into the second.
func withFaultyWorker(t *testing.T, fault standin.Fault, streamGroups string) (s *site, c, sound, faulty *process) {
	s = newSite(t, append(small(t), "--workers", "2", "--stream-groups", streamGroups)...)
	c, sound = s.up(), s.worker()
	c.says("worker %s joined", sound.name())
	faulty = s.faultyWorker()
	s.hold(sound)
	faulty.faults.Inject(t, fault)
	sound.resume()
	return s, c, sound, faulty
}

// The two that wait for deadlines come first, so that the others run meanwhile.

func TestHungDevice(t *testing.T) {
	s, c, sound, faulty := withFaultyWorker(t, standin.Hang, "2")
	c.says("worker %s hangs", faulty.name())
	s.endsCalmly(c, sound)
	faulty.fails("hangs")
	c.neverSaid("lost worker " + sound.name())
	c.neverSaid(rewound)
}

func TestFrozenWorkerIsEvictedAndReturnsAsNew(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.start(2, "--stream-groups", "2")
	frozen, other := s.workers[0], s.workers[1]
	s.hold(frozen)
	c.says("lost worker %s: it has been silent", frozen.name())
	s.hold(other)
	frozen.resume() // it wakes in the middle of a step of an old generation
	frozen.says("joining again")
	s.has(2)
	other.resume()
	s.endsCalmly(c, frozen, other)
	c.neverSaid(rewound)
}

func TestWorkersKilledInCollectives(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.up("--workers", "4", "--stream-groups", "2")
	for range 4 {
		c.says("worker %s joined", s.worker().name())
	}
	// Two teams become one and a spare, then one, and then a rank that has all the streams.
	for _, victim := range s.workers[:3] {
		s.hold(victim)
		victim.kill()
		c.says("lost worker %s: its connection closed", victim.name())
	}
	s.endsCalmly(c, s.workers[3])
	c.neverSaid(rewound)
}

func TestWorkerJoinsMidRun(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.start(1)
	first := s.workers[0]
	s.hold(first)
	second := s.worker()
	s.has(2)
	first.resume()
	s.reaches(s.step() + 2)
	s.hold(first)
	first.kill() // only the state that the second was given is left
	s.endsCalmly(c, second)
	c.neverSaid(rewound)
}

func TestDownToNoWorkerAndBack(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.start(1, "--checkpoint-every", strconv.Itoa(steps()/4))
	await(t, "a checkpoint", func() bool { return len(s.checkpoints()) > 0 })
	s.hold(s.workers[0])
	s.workers[0].kill()
	s.endsCalmly(c, s.worker())
	if gpus == 0 && !bytes.Equal(s.read("adapter", "adapter.safetensors"), calm.adapter) {
		t.Error("the adapter differs from a calm run's, though the layout was the same")
	}
}

func TestWorkersLeaveOnSIGTERM(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.start(2)
	for _, leaver := range s.workers {
		s.hold(leaver)
		leaver.signal(syscall.SIGTERM)
		leaver.resume()
		leaver.fails("left the run")
	}
	s.endsCalmly(c, s.worker())
	c.neverSaid(rewound) // the last one handed over the state
}

func TestCoordinatorKilledAndRestarted(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.start(2)
	s.hold(c)
	c.kill()
	step := s.step()
	c = s.up("--workers", "2")
	s.endsCalmly(c, s.workers[0], s.workers[1])
	// No checkpoint had been written. At most the last commit had not reached the workers.
	if log := c.stderr.String(); strings.Contains(log, rewound) && !strings.Contains(log, fmt.Sprintf("%s %d\n", rewound, step-1)) {
		t.Errorf("the workers' state of step %d was not taken back", step)
	}
}

func TestCoordinatorSavesOnSIGTERM(t *testing.T) {
	s := newSite(t, append(small(t), local()...)...)
	c := s.up()
	s.hold(c)
	c.signal(syscall.SIGTERM)
	c.resume()
	c.fails("terminated")
	c.says("step %d is saved", s.step())
	c = s.up()
	s.endsCalmly(c)
	c.neverSaid(rewound)
	if gpus == 0 && !bytes.Equal(s.read("adapter", "adapter.safetensors"), calm.adapter) {
		t.Error("the resumed run is not the same run")
	}
}

func (s *site) checkpoints() []string {
	paths, _ := filepath.Glob(s.path("checkpoints", "step-*.ckpt"))
	return paths
}

func TestEverythingKilledWhileACheckpointIsWritten(t *testing.T) {
	s := newSite(t, append(small(t), local("--checkpoint-every", "1")...)...)
	c := s.up()
	halfWritten := func() bool {
		paths, _ := filepath.Glob(s.path("checkpoints", ".*"))
		return len(paths) > 0
	}
	await(t, "a checkpoint", func() bool { return len(s.checkpoints()) > 0 })
	for caught := false; !caught; {
		if c.resume(); halfWritten() || c.done() {
			c.pause()
			caught = halfWritten()
		}
	}
	c.kill()
	c = s.up()
	s.endsCalmly(c)
	c.says("resuming")
	c.neverSaid("damaged")
	if kept := s.checkpoints(); len(kept) != 3 || halfWritten() {
		t.Errorf("the checkpoints are %v, want the last three and nothing else", kept)
	}
}

func TestDamagedCheckpointIsNamedAndPassedOver(t *testing.T) {
	s := newSite(t, append(small(t), local("--checkpoint-every", "1")...)...)
	c := s.up()
	await(t, "two checkpoints", func() bool { return len(s.checkpoints()) >= 2 })
	c.kill()
	saved := s.checkpoints()
	last := saved[len(saved)-1]
	content, err := os.ReadFile(last)
	must(t, err)
	content[len(content)/2] ^= 1
	must(t, os.WriteFile(last, content, 0o644))
	var before int
	fmt.Sscanf(filepath.Base(saved[len(saved)-2]), "step-%d", &before)

	c = s.up()
	s.endsCalmly(c)
	c.says("checkpoint %s is damaged: its checksum does not match", last)
	c.says("%s %d\n", rewound, before)
}

func TestFullDisk(t *testing.T) {
	// A limit on the size of files fails a write as a full disk does, and needs no privilege.
	for name, limit := range map[string]func(*site) int{
		"checkpoints":   func(*site) int { return 100 << 10 },
		"metrics.jsonl": func(s *site) int { return len(s.read("metrics.jsonl")) + 50 },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, append(small(t), local("--checkpoint-every", strconv.Itoa(steps()/8))...)...)
			c := s.up()
			await(t, "a checkpoint", func() bool { return len(s.checkpoints()) > 0 })
			c.pause()
			size := uint64(limit(s))
			must(t, unix.Prlimit(c.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: size}, nil))
			c.resume()
			c.fails(s.path(name), "file too large")
			s.records("metrics.jsonl") // has no half line

			c = s.up()
			s.endsCalmly(c)
			c.neverSaid("damaged")
			c.neverSaid(rewound + " 0")
		})
	}
}

func TestOneNaNIsTriedAgain(t *testing.T) {
	s, c, sound, faulty := withFaultyWorker(t, standin.NaNOnce, "1")
	s.endsCalmly(c, sound, faulty)
	c.says("worker %s): trying once more", faulty.name())
}

func TestASecondNaNSavesAndStops(t *testing.T) {
	s, c, sound, faulty := withFaultyWorker(t, standin.NaN, "1")
	c.fails()
	c.says("step %d is not finite on rank 1 (", s.step()+1)
	c.says("worker %s), for the second time", faulty.name())
	c.says("step %d is saved", s.step())
	sound.refuses("not finite")
	faulty.fails("not finite")
	s.endsCalmly(s.up(local("--workers", "1")...))
}

func TestStickyErrorEndsItsProcess(t *testing.T) {
	s, c, sound, faulty := withFaultyWorker(t, standin.Sticky, "2")
	faulty.fails("ILLEGAL_ADDRESS")
	s.endsCalmly(c, sound)
	c.says("worker %s failed", faulty.name())
	c.neverSaid(rewound)
}

func TestFailingGPUIsDrained(t *testing.T) {
	standin.Require(t)
	s := newSite(t, small(t)...)
	c := s.start(2)
	s.hold(s.workers[0])
	failing := s.workers[1]
	failing.faults.Inject(t, standin.ECC)
	c.says("draining GPU 1 of worker %s", failing.name())
	s.workers[0].resume()
	failing.fails("failing")
	s.endsCalmly(c, s.workers[0])
	c.neverSaid(rewound)
}
