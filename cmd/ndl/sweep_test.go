package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/tidwall/gjson"
)

// sweepFolder holds sweep.yaml, of two tiny runs, and the task that it names.
func sweepFolder(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"sweep.yaml": fmt.Sprintf(`model: %q
data: %q
settings: {steps: 2, batch: 2, micro_batch: 1, seq_len: 16, rank: 2, prefix: 2}
eval: {tasks: quiz.yaml}
runs:
  lora:
    grid: {streams: [1, 2]}
`, fixture.Path(t, "models/tiny-llama"), fixture.Path(t, "models/sample.txt")),
		"quiz.yaml":  "{name: quiz, kind: choice, data: quiz.jsonl, prompt: '{question}', choices: ['yes', 'no'], answer_index: answer}",
		"quiz.jsonl": `{"question": "Is light fast?", "answer": 0}` + "\n" + `{"question": "Is glass soft?", "answer": 1}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSweepRefusesBeforeTraining(t *testing.T) {
	t.Chdir(sweepFolder(t))
	for cause, flags := range map[string][]string{
		"did you mean rank":    {"--set", "rnak=2"},
		"has no value":         {"--set", "rank"},
		"memo_trap":            {"--tasks", "memotrap"},
		"winogrande":           {"--tasks", "winogrande", "--data-dir", "."},
		"--limit is -1":        {"--limit", "-1"},
		"run lora-p1: batch 3": {"--set", "batch=3", "--set", "micro_batch=2"},
	} {
		if _, err := analyse(t, append([]string{"sweep", "sweep.yaml"}, flags...)...); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", flags, err, cause)
		}
	}
	os.WriteFile("reply.yaml", []byte("{name: reply, kind: generate, data: quiz.jsonl, prompt: '{question}', answer: answer}"), 0o644)
	text, _ := os.ReadFile("sweep.yaml")
	for window, cause := range map[string]string{"200": "leaves no room", "999999": "--max-length is 999999"} {
		os.WriteFile("window.yaml", bytes.Replace(text, []byte("quiz.yaml"), []byte("reply.yaml, max_length: "+window), 1), 0o644)
		if _, err := analyse(t, "sweep", "window.yaml"); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("a window of %s: got %v, want %q", window, err, cause)
		}
	}
	if out, err := analyse(t, "sweep", "sweep.yaml", "--dry-run"); err != nil || strings.Count(out, "to train") != 2 {
		t.Errorf("a dry run printed %q: %v", out, err)
	}
	if _, err := os.Stat("runs"); err == nil {
		t.Error("something was written")
	}
}

// unusedAddress is on loopback, with the three ports of a coordinator free.
func unusedAddress() string {
	free := func(port int) bool {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && listener.Close() == nil
	}
	for {
		if port := 12000 + rand.IntN(7000); free(port) && free(port+1) && free(port+2) {
			return fmt.Sprint("127.0.0.1:", port)
		}
	}
}

func TestSweepWithRealProcesses(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds all three commands")
	}
	bin, dir := t.TempDir(), sweepFolder(t)
	if out, err := exec.Command("go", "build", "-o", bin, ".", "../ndl-coord", "../ndl-worker").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(bin, name), args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "NDL_TOKEN="+strings.Repeat("sweep", 8), "XDG_CACHE_HOME="+dir)
		return cmd
	}
	sweep := func(flags ...string) (result, log string, err error) {
		var stderr strings.Builder
		cmd := command("ndl", append([]string{"sweep", "sweep.yaml", "--cpu", "--json"}, flags...)...)
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		return string(out), stderr.String(), err
	}

	local, log, err := sweep("--listen", "127.0.0.1:0")
	if err != nil || gjson.Get(local, "runs.1.baseline").Str != "lora-p1" || gjson.Get(local, "runs.1.changes.quiz.test").Str != "mcnemar" {
		t.Fatalf("%v\n%s\n%s", err, log, local)
	}
	if _, err := os.Stat(filepath.Join(dir, "runs/sweep/report/report.html")); err != nil {
		t.Error(err)
	}
	if again, log, err := sweep(); err != nil || again != local || strings.Count(log, ": done\n") != 2 || strings.Contains(log, "step") {
		t.Errorf("a second sweep did more: %v\n%s", err, log)
	}
	if _, log, err := sweep("--listen", "127.0.0.1:0", "--set", "rank=4"); err == nil || !strings.Contains(log, "rank is") {
		t.Errorf("changed settings were not refused: %v\n%s", err, log)
	}

	address := unusedAddress()
	worker := command("ndl-worker", "--keep", "--cpu", "--coordinator", address)
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { worker.Wait() }) // the test's context has killed it by then
	if _, log, err := sweep("--workers", "1", "--listen", address, "--out", "cluster"); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	for _, run := range []string{"lora-p1", "lora-p2"} {
		here, _ := os.ReadFile(filepath.Join(dir, "runs/sweep", run, "train/adapter/adapter.safetensors"))
		there, err := os.ReadFile(filepath.Join(dir, "cluster", run, "train/adapter/adapter.safetensors"))
		if err != nil || !bytes.Equal(here, there) {
			t.Errorf("%s has another adapter on a cluster: %v", run, err)
		}
		if scores, err := os.ReadFile(filepath.Join(dir, "cluster", run, "eval/results.json")); gjson.GetBytes(scores, "tasks.quiz.n").Int() != 2 {
			t.Errorf("%s was not evaluated: %v\n%s", run, err, scores)
		}
	}
}
