//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/internal/standin"
)

// site is a user's machine: a folder, a home with the token in it, and one run.
type site struct {
	t        testing.TB
	dir, out string
	env      []string
	prefix   []string // of every command
	address  string   // of the first coordinator; later ones take it over
	args     []string // of up
	workers  []*process
}

func newSite(t testing.TB, args ...string) *site {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	return siteIn(t, t.TempDir(), args...)
}

func siteIn(t testing.TB, dir string, args ...string) *site {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "NDL_TOKEN=") })
	env = append(env, "XDG_CONFIG_HOME="+filepath.Join(dir, "config"), "XDG_CACHE_HOME="+filepath.Join(scratch, "cache"), "HF_HUB_OFFLINE=1", "GOMAXPROCS=1")
	return &site{t: t, dir: dir, out: filepath.Join(dir, "run"), env: env, address: "127.0.0.1:0", args: args}
}

func (s *site) command(env []string, name string, args ...string) *process {
	s.t.Helper()
	return spawn(s.t, s.dir, slices.Concat(s.env, env), slices.Concat(s.prefix, []string{filepath.Join(binaries, name)}, args)...)
}

// try starts a coordinator, which may not get as far as listening.
func (s *site) try(args ...string) *process {
	s.t.Helper()
	return s.command(nil, "ndl-coord", slices.Concat([]string{"up", "--listen", s.address, "--out", s.out}, s.args, args)...)
}

var listening = regexp.MustCompile(`listening on (\S+)\n`)

func (s *site) up(args ...string) *process {
	s.t.Helper()
	p := s.try(args...)
	p.says("listening on")
	s.address = listening.FindStringSubmatch(p.stderr.String())[1]
	return p
}

// local is the flags of a worker inside the coordinator.
func local(args ...string) []string {
	flags, _ := hardware(0)
	return slices.Concat([]string{"--local"}, flags, args)
}

func (s *site) worker(args ...string) *process { return s.workerWith(nil, args...) }

func (s *site) workerWith(env []string, args ...string) *process {
	s.t.Helper()
	flags, more := hardware(len(s.workers))
	faults := standin.NewSwitch(s.t)
	p := s.command(slices.Concat(more, env, []string{faults.Env()}), "ndl-worker", slices.Concat(flags, []string{"--coordinator", s.address}, args)...)
	p.faults, s.workers = faults, append(s.workers, p)
	return p
}

// start starts a coordinator and its workers.
func (s *site) start(workers int, args ...string) *process {
	s.t.Helper()
	c := s.up(append([]string{"--workers", strconv.Itoa(workers)}, args...)...)
	for range workers {
		s.worker()
	}
	return c
}

func (s *site) status() (status coordinator.Status) {
	s.t.Helper()
	must(s.t, json.Unmarshal([]byte(s.command(nil, "ndl-coord", "status", "--coordinator", s.address, "--json").succeeds()), &status))
	return status
}

func (s *site) path(names ...string) string { return filepath.Join(s.out, filepath.Join(names...)) }

func (s *site) read(names ...string) []byte {
	s.t.Helper()
	content, err := os.ReadFile(s.path(names...))
	must(s.t, err)
	return content
}

// step counts the lines of metrics.jsonl.
func (s *site) step() int {
	text, _ := os.ReadFile(s.path("metrics.jsonl"))
	return bytes.Count(text, []byte("\n"))
}

func (s *site) reaches(step int) {
	s.t.Helper()
	await(s.t, "step "+strconv.Itoa(step), func() bool { return s.step() >= step })
}

// hold stops the run in its tracks once it is under way, by pausing one process. If that is
// a worker, the others are left in the middle of a collective.
func (s *site) hold(p *process) {
	s.t.Helper()
	s.reaches(s.step() + max(steps()/8, 2))
	p.pause()
	if s.step() >= steps()-1 {
		s.t.Fatal("the run ended before the fault")
	}
}

func (s *site) records(name string) (records []coordinator.Record) {
	s.t.Helper()
	for line := range bytes.Lines(s.read(name)) {
		var r coordinator.Record
		must(s.t, json.Unmarshal(line, &r))
		records = append(records, r)
	}
	return records
}

// steps is the length of the small run: long enough to be interrupted, on the slowest device too.
func steps() int {
	if standIns {
		return 12
	}
	return 120
}

// small is the flags of a run with dropout and shuffling, which makes several passes over its data.
func small(t testing.TB) []string {
	return []string{
		"--model", fixture.Path(t, "models/tiny-llama"), "--data", fixture.Path(t, "golden/all-targets/documents.jsonl"),
		"--streams", "2", "--rank", "4", "--prefix", "4", "--seq-len", "12", "--batch", "4", "--micro-batch", "2",
		"--dropout", "0.1", "--shuffle", "--steps", strconv.Itoa(steps()), "--precision", precision().String(),
	}
}

var calm struct {
	sync.Mutex
	records []coordinator.Record
	adapter []byte
}

// runCalmly makes the small run once, on one rank and with no fault.
func runCalmly(t testing.TB) {
	t.Helper()
	calm.Lock()
	defer calm.Unlock()
	if calm.records == nil {
		s := siteIn(t, t.TempDir(), small(t)...)
		s.try(local()...).succeeds()
		calm.records, calm.adapter = s.records("metrics.jsonl"), s.read("adapter", "adapter.safetensors")
	}
}

// endsCalmly waits for processes to succeed, and holds the run to the calm one. One batch lost
// or repeated would move ce by several per cent, and every later step too.
func (s *site) endsCalmly(processes ...*process) {
	s.t.Helper()
	for _, p := range processes {
		p.succeeds()
	}
	runCalmly(s.t)
	got, tolerance := s.records("metrics.jsonl"), 1e-4
	if gpus > 0 {
		tolerance = 1e-2
	}
	if len(got) != len(calm.records) {
		s.t.Fatalf("%d steps, want %d", len(got), len(calm.records))
	}
	for i, want := range calm.records {
		g := got[i]
		for _, pair := range [][2]float64{{g.CE, want.CE}, {g.BT, want.BT}, {g.Loss, want.Loss}, {g.Diversity, want.Diversity}} {
			if g.Step != want.Step || g.LR != want.LR || !(math.Abs(pair[0]-pair[1]) <= tolerance*pair[1]) {
				s.t.Fatalf("line %d is %+v, and a calm run's is %+v", i+1, g.Metrics, want.Metrics)
			}
		}
	}
}
