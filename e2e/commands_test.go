//go:build linux

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/fixture"
)

func brief(t testing.TB, args ...string) []string {
	return slices.Concat(small(t), []string{"--steps", "3"}, args)
}

func (s *site) write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	must(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(s.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// files maps each file of the run to its time and content.
func (s *site) files() map[string]string {
	files := map[string]string{}
	must(s.t, fs.WalkDir(os.DirFS(s.out), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			info, _ := entry.Info()
			files[name] = info.ModTime().String() + string(s.read(name))
		}
		return err
	}))
	return files
}

// copyModel gives a test a model that it may change.
func (s *site) copyModel() string {
	dir := filepath.Join(s.dir, "model")
	must(s.t, os.CopyFS(dir, os.DirFS(fixture.Path(s.t, "models/tiny-llama"))))
	return dir
}

func TestAFinishedRunIsLeftAlone(t *testing.T) {
	s := newSite(t, brief(t)...)
	if got := s.try(local()...).succeeds(); got != s.path("adapter")+"\n" {
		t.Errorf("standard output is %q, want the adapter's folder", got)
	}
	before := s.files()
	s.try().succeeds() // with no worker
	s.try(local()...).succeeds()
	changed := s.try("--rank", "8")
	changed.refuses("rank is 4, not 8", "another --out")
	changed.neverSaid("listening") // so it read no data, and sent no waiting worker away
	s.try("--data", fixture.Path(t, "golden/plain-lora/documents.jsonl")).fails("--data differs")
	if !maps.Equal(s.files(), before) {
		t.Error("the run's files changed")
	}

	tensors := s.read("adapter", "adapter.safetensors")
	must(t, os.Remove(s.path("adapter", "adapter.safetensors")))
	if s.try().succeeds(); !bytes.Equal(s.read("adapter", "adapter.safetensors"), tensors) {
		t.Error("the last checkpoint gives another adapter")
	}

	// run.yaml holds every setting.
	again := siteIn(t, t.TempDir(), slices.Concat(small(t)[:4], local("--config", s.path("run.yaml")))...)
	again.try().succeeds()
	if gpus == 0 && !bytes.Equal(again.read("adapter", "adapter.safetensors"), s.read("adapter", "adapter.safetensors")) {
		t.Error("run.yaml gives another run")
	}
}

func TestARunOutlivesTheReaderOfItsLog(t *testing.T) {
	s := newSite(t, brief(t)...)
	s.prefix = []string{"sh", "-c", `"$@" 2>&1 | true`, "sh"}
	s.try(local()...).succeeds()
	s.read("adapter", "adapter.json")
}

func TestBadInput(t *testing.T) {
	for name, try := range map[string]func(*site){
		"foreign folder": func(s *site) {
			s.write("run/thesis.tex", "mine")
			s.try().fails("thesis.tex", "not the folder of a run")
			if files := s.files(); len(files) != 1 {
				s.t.Errorf("the folder now holds %v", slices.Collect(maps.Keys(files)))
			}
		},
		"newer folder": func(s *site) {
			s.write("run/run.json", `{"format_version": 99}`)
			s.try().refuses("run.json has format version 99", "upgrade")
		},
		"folder in use": func(s *site) {
			s.up()
			s.try("--listen", "127.0.0.1:0").fails("another coordinator is using " + s.out)
		},
		"busy port": func(s *site) {
			s.up()
			s.try(local("--out", "other")...).fails("address already in use", "--listen")
		},
		"bad line": func(s *site) {
			path := s.write("bad.jsonl", "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [1,\n")
			s.try(local("--data", path)...).refuses(path, "line 2")
		},
		"cut-off shard": func(s *site) {
			var shard bytes.Buffer
			writer := gzip.NewWriter(&shard)
			for i := range 500 {
				fmt.Fprintf(writer, "{\"input_ids\": [%d, %d, 3]}\n", i, i*i%997)
			}
			must(s.t, writer.Close())
			path := s.write("shard.jsonl.gz", shard.String()[:shard.Len()/2])
			s.try(local("--data", path, "--steps", "100")...).refuses(path, "byte")
		},
		"absent file": func(s *site) { s.try("--data", "data/train.jsonl").refuses("there is no data file") },
		"hub out of reach": func(s *site) {
			c := s.try("--data", "some/set@main:english")
			if c.fails("HF_HUB_OFFLINE"); c.code() != 1 {
				s.t.Error("a restart may mend this, and the exit code rules one out")
			}
		},
		"GPUs and CPU": func(s *site) { s.try("--local", "--gpus", "0", "--cpu").refuses("exclude each other") },
		"unquoted glob": func(s *site) {
			s.try("--data", "a.jsonl", "b.jsonl").refuses(`"b.jsonl" belongs to no flag`, "quote a glob")
		},
		"unknown architecture": func(s *site) {
			s.write("model/config.json", `{"model_type": "gpt2"}`)
			s.try("--model", "model").refuses(`model_type is "gpt2"`)
		},
		"too little data": func(s *site) { s.try("--batch", "4000").refuses("too little data") },
		"too little memory": func(s *site) {
			s.try(local("--max-memory", "100KB")...).fails("too little memory")
			s.try(local("--rank", "2")...).succeeds() // a run that never began holds nobody to its settings
		},
		"too few devices": func(s *site) { s.try(local("--stream-groups", "2")...).fails("2 stream groups need as many devices") },
		"another adapter": func(s *site) {
			s.try("--init-adapter", fixture.Path(s.t, "golden/plain-lora/first.safetensors")).fails("first.safetensors")
		},
		"absent GPU":     func(s *site) { s.try("--local", "--gpus", "255").fails("GPU") },
		"diverging loss": func(s *site) { s.try(local("--lr", "1e30", "--clip", "1e30")...).fails("is not finite", "--lr") },
		"diverging last step": func(s *site) {
			s.try(local("--steps", "1", "--lr", "1e39")...).refuses("the adapter is not finite after step 1", "--lr")
		},
		"short token": func(s *site) {
			s.env = append(s.env, "NDL_TOKEN=hunter2")
			c := s.try()
			c.fails("needs 32 or more")
			c.neverSaid("hunter2")
		},
		"absent coordinator": func(s *site) {
			s.up().kill()
			s.worker("--wait", "300ms").fails("no coordinator answered at " + s.address)
		},
	} {
		t.Run(name, func(t *testing.T) { try(newSite(t, brief(t)...)) })
	}
}

func TestWorkersAreRefusedWithTheReason(t *testing.T) {
	s := newSite(t, brief(t, "--workers", "2")...)
	c := s.up()
	first := s.worker()
	c.says("worker %s joined", first.name())

	s.workerWith([]string{"NDL_TOKEN=" + strings.Repeat("x", 32)}).refuses("the token differs")
	c.says("its token differs")

	other := s.copyModel()
	weights, err := os.ReadFile(filepath.Join(other, "model.safetensors"))
	must(t, err)
	weights[len(weights)-2] ^= 1
	s.write("model/model.safetensors", string(weights))
	s.worker("--model", other).refuses("refused", "is not the run's")

	if gpus > 0 {
		s.command(nil, "ndl-worker", "--cpu", "--coordinator", s.address).fails("back end is cpu and the run's is cuda")
	}
	s.workers = s.workers[:1]
	s.worker("--model", fixture.Path(t, "models/tiny-llama")).succeeds()
	c.succeeds()
}

func TestTheTokenStaysSecret(t *testing.T) {
	s := newSite(t, brief(t)...)
	c := s.up()
	token := strings.TrimSpace(s.command(nil, "ndl-coord", "token").succeeds())
	if info, err := os.Stat(filepath.Join(s.dir, "config", "ndl", "token")); err != nil || info.Mode().Perm() != 0o600 || len(token) < 32 {
		t.Fatalf("the token has %d characters, in a file with %v, %v", len(token), info, err)
	}
	status := s.command(nil, "ndl-coord", "status", "--json", "--coordinator", s.address)
	status.succeeds()
	// This worker is another user, who has the token from a Secret.
	w := s.workerWith([]string{"XDG_CONFIG_HOME=" + t.TempDir(), "NDL_TOKEN=" + token + "\n"})
	for _, p := range []*process{c, w, status} {
		p.succeeds()
		p.neverSaid(token)
	}
	for name, content := range s.files() {
		if strings.Contains(content, token) {
			t.Errorf("%s holds the token", name)
		}
	}
}

func TestAWorkerGetsTheModelFromTheCoordinator(t *testing.T) {
	s := newSite(t, small(t)...)
	dir := s.copyModel()
	c := s.up("--model", dir)
	c.says("data: ")
	must(t, os.RemoveAll(dir))
	w := s.workerWith([]string{"XDG_CACHE_HOME=" + t.TempDir()})
	s.endsCalmly(c, w)
	w.says("fetching model.safetensors")
}

func TestAWorkerKeepsOnForTheNextRun(t *testing.T) {
	s := newSite(t, brief(t)...)
	c := s.up()
	w := s.worker("--keep")
	c.succeeds()
	s.up("--out", "second", "--streams", "3").succeeds()
	w.neverSaid("fetching")
	if w.done() {
		t.Error("the worker exited")
	}
}

func TestStatusAndProbes(t *testing.T) {
	s := newSite(t, small(t)...)
	c := s.up("--workers", "2", "--stream-groups", "2")
	var address cluster.Address
	must(t, address.Set(s.address))
	for _, probe := range []string{"/healthz", "/readyz"} {
		response, err := http.Get("http://" + address.HTTP().String() + probe)
		must(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Errorf("%s: %s", probe, response.Status)
		}
	}
	first, second := s.worker(), s.worker()
	s.hold(first)
	status := s.status()
	table := s.command(nil, "ndl-coord", "status", "--coordinator", s.address).succeeds()
	for _, p := range []*process{c, first, second} {
		listensOnLoopback(t, p)
	}
	first.resume()
	if status.State != "training" || status.Step == 0 || status.Steps != steps() || len(status.Weights) != 2 || len(status.Workers) != 2 {
		t.Fatalf("the status is %+v", status)
	}
	for _, w := range status.Workers {
		if d := w.Devices[0]; d.Place == nil || d.Place.Streams.Len != 1 || (d.Reading != nil) != (gpus > 0) || !strings.Contains(table, w.Name) {
			t.Errorf("worker %s has %+v, and the table is\n%s", w.Name, d, table)
		}
	}
	s.endsCalmly(c, first, second)
}

// listensOnLoopback checks every socket of a process against the kernel's tables.
func listensOnLoopback(t *testing.T, p *process) {
	t.Helper()
	proc := "/proc/" + filepath.Base(p.name())
	descriptors, _ := filepath.Glob(proc + "/fd/*")
	own, found := map[string]bool{}, 0
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		own[target] = true
	}
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		text, _ := os.ReadFile(proc + "/net/" + table)
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); own["socket:["+fields[9]+"]"] {
				found++
				if host, _, _ := net.SplitHostPort(fields[1]); !strings.HasSuffix(host, "0100007F") && host != "00000000000000000000000001000000" {
					t.Errorf("%s has a %s socket on %s", p.cmd.Path, table, fields[1])
				}
			}
		}
	}
	if found == 0 {
		t.Errorf("%s has no socket", p.cmd.Path)
	}
}

func TestHeldOutLoss(t *testing.T) {
	// The first step learns nothing at this rate, and takes the very rows that are held out.
	s := newSite(t, small(t)...)
	rows := s.write("rows.jsonl", strings.Repeat(`{"input_ids": [5, 9, 200, 7, 7, 31, 999, 4, 8, 15, 16, 23, 42]}`+"\n"+
		`{"input_ids": [3, 1, 4, 1, 5, 9, 2, 6, 5, 35, 89, 79, 32]}`+"\n", 5))
	s.args = slices.Concat(s.args[:2], s.args[4:], []string{"--data", rows, "--eval-data", rows, "--eval-every", "2", "--steps", "3",
		"--lr", "1e-12", "--min-lr", "0", "--dropout", "0", "--shuffle=false", "--stream-groups", "1"})
	s.start(2).succeeds()
	want, got := s.records("metrics.jsonl"), s.records("eval.jsonl")
	if len(want) != 3 || len(got) != 2 || got[0].Step != 2 || got[1].Step != 3 {
		t.Fatalf("%d steps, with evaluations %+v", len(want), got)
	}
	for _, pair := range [][2]float64{{got[0].CE, want[0].CE}, {got[0].Loss, want[0].Loss}, {got[0].Diversity, want[0].Diversity}} {
		if !(math.Abs(pair[0]-pair[1]) < 2e-3*pair[1]) {
			t.Fatalf("held out %+v, and in training %+v", got[0], want[0])
		}
	}
}

func TestPlan(t *testing.T) {
	s := newSite(t)
	shape := filepath.Join(fixture.Root(t), "reference", "shapes", "qwen2.5-0.5b")
	var plan struct {
		Workers  []coordinator.Worker
		Forecast struct{ Efficiency float64 }
	}
	out := s.command(nil, "ndl-coord", "plan", "--model", shape, "--devices", "32", "--memory", "16GB", "--speed", "60000", "--json").succeeds()
	must(t, json.Unmarshal([]byte(out), &plan))
	if e := plan.Forecast.Efficiency; len(plan.Workers) != 4 || e < 0.9 || e >= 1 {
		t.Errorf("%d nodes at an efficiency of %v", len(plan.Workers), e)
	}
	for _, w := range plan.Workers {
		for _, d := range w.Devices {
			if d.Place == nil || d.Place.Memory > 16e9 {
				t.Errorf("%s has %+v", w.Name, d)
			}
		}
	}
	out = s.command(nil, "ndl-coord", "plan", "--model", shape, "--cpu", "--micro-batch", "1", "--max-memory", "3GB", "--json").succeeds()
	must(t, json.Unmarshal([]byte(out), &plan))
	if place := plan.Workers[0].Devices[0].Place; place.Memory > 3e9 || place.Recompute == 0 {
		t.Errorf("within --max-memory 3GB, the plan is %+v", place)
	}
	s.command(nil, "ndl-coord", "plan", "--model", shape, "--cpu", "--max-memory", "1GB").fails("too little memory")
}
