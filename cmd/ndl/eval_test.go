package main

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/internal/standin"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/serve/servetest"
	"github.com/tidwall/gjson"
)

const capitalTasks = "../../eval/testdata/capitals.yaml"

// threeStreams saves an adapter of the tiny model, and returns the flags that run it.
func threeStreams(t *testing.T) []string {
	c, dir := golden.Open(t, "all-targets", device.F32), t.TempDir()
	fingerprint, err := c.Model.Fingerprint()
	if err == nil {
		err = c.First(t).Save(dir, model.Base{Name: c.ModelDir, Fingerprint: fingerprint})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return []string{"--cpu", "--adapter", dir}
}

func TestAFailedStartDoesNotClaimTheFolder(t *testing.T) {
	dir := sweepFolder(t)
	os.WriteFile(filepath.Join(dir, "quiz.yaml"),
		[]byte("{name: quiz, kind: choice, data: quiz.jsonl, prompt: '{question}', choices: ['it is so', 'it is not'], answer_index: answer}"), 0o644)
	evaluate := func(window string) *exec.Cmd {
		return process(t, dir, "eval", "--model", fixture.Path(t, "models/tiny-llama"), "--tasks", "quiz.yaml", "--out", "out", "--max-length", window)
	}
	refusal(t, evaluate("1"), "raise --max-length")
	output(t, evaluate("64"))
	refusal(t, evaluate("65"), "holds other results")
}

func TestDiversityTakesTheFlagsThatLongChatsCallFor(t *testing.T) {
	dir := servetest.Folders(t)
	t.Setenv("XDG_CACHE_HOME", dir)
	os.WriteFile(filepath.Join(dir, "chats.csv"), []byte("prompt,completion\na,b\na,"+strings.Repeat("b ", 200)), 0o644)
	measure := []string{"diversity", "--adapter", "three", "--data", "chats.csv", "--seq-len"}
	refusal(t, process(t, dir, append(measure, "128")...), "raise --seq-len")
	output(t, process(t, dir, append(measure, "128", "--drop-long-chats")...))
	output(t, process(t, dir, append(measure, "400")...))
}

func TestEvalDiversityAndCorrupt(t *testing.T) {
	adapter, out := threeStreams(t), t.TempDir()
	for _, c := range []struct {
		args    []string
		text    string
		numbers []string // paths in the JSON, to values above 0
	}{
		{[]string{"eval", "--tasks", capitalTasks, "--out", out}, "95% interval", []string{
			"tasks.capitals.n", "tasks.capitals.interval.high", "tasks.capitals_text.bits_per_byte", "tasks.capitals_choice.acc",
			"tasks.capitals_choice.diversity", "tasks.capitals_choice.auroc_disagreement", "tasks.capitals_choice.auroc_probability",
		}},
		{[]string{"diversity", "--tasks", capitalTasks, "--limit", "3"}, "capitals_text: D is 0.", []string{"tasks.capitals.pairs.2.1"}},
		{[]string{"diversity", "--data", fixture.Path(t, "models/sample.txt"), "--limit", "4"}, "over 148 tokens", []string{"diversity"}},
		{[]string{"corrupt", "--tasks", capitalTasks, "--seeds", "2", "--samples", "2", "--share", "0.5"}, "capitals_text", []string{"effects.2.delta_diversity"}},
	} {
		args := slices.Concat(c.args, adapter)
		if text, err := analyse(t, args...); err != nil || !strings.Contains(text, c.text) {
			t.Errorf("%q does not print %q: %v\n%s", c.args, c.text, err, text)
		}
		text, err := analyse(t, append(args, "--json")...)
		for _, path := range c.numbers {
			if err != nil || gjson.Get(text, path).Num <= 0 {
				t.Errorf("%q has no %s: %v\n%s", c.args, path, err, text)
			}
		}
	}
	for want, args := range map[string][]string{
		"--seed is 42, not 7":       {"eval", "--tasks", capitalTasks, "--out", out, "--seed", "7"},
		"pass --out":                {"eval"},
		"no task is named":          {"eval", "--tasks", "", "--out", out},
		"--limit is -1":             {"eval", "--tasks", capitalTasks, "--out", out, "--limit", "-1"},
		"takes from 1 to 4096":      {"eval", "--tasks", capitalTasks, "--out", out, "--max-length", "5000"},
		"either --data or --tasks":  {"diversity"},
		"--share is 10":             {"corrupt", "--share", "10"},
		"needs 2 of its own: lower": {"corrupt", "--tasks", capitalTasks, "--seeds", "7"},
	} {
		if _, err := analyse(t, slices.Concat(args, adapter)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", args, want, err)
		}
	}
}

func TestEvalOnGPUs(t *testing.T) {
	standin.Require(t)
	adapter := threeStreams(t)[1:]
	evaluate := func(hardware ...string) gjson.Result {
		args := slices.Concat([]string{"eval", "--tasks", capitalTasks, "--limit", "2", "--max-length", "128", "--json", "--out", t.TempDir()}, adapter, hardware)
		return gjson.Get(output(t, exec.CommandContext(t.Context(), filepath.Join(os.Getenv("NDL_BIN"), "ndl"), args...)), "tasks")
	}
	got, want := evaluate("--gpus", "0-1"), evaluate("--cpu")
	for _, path := range []string{"capitals_choice.diversity", "capitals_text.diversity", "capitals_text.bits_per_byte"} {
		if relative := got.Get(path).Num/want.Get(path).Num - 1; !(math.Abs(relative) < 2e-3) { // as for bf16's loss in training
			t.Errorf("%s is %v on two GPUs and %v on the CPU", path, got.Get(path), want.Get(path))
		}
	}
}

// The window is short enough that some prompts are cut and that an article takes several.
func TestEvalMatchesItsPeer(t *testing.T) {
	python, data, ndl := fixture.Python(t), fixture.Path(t, "data/tasks"), process(t, "")
	peer := exec.CommandContext(t.Context(), python, "-B", filepath.Join(fixture.Root(t), "bench", "evaluation.py"),
		"--ndl", ndl.Path, "--model", fixture.Path(t, "models/tiny-llama"), "--data-dir", data, "--json",
		"--precision", "fp32", "--limit", "3", "--documents", "2", "--max-length", "1400", "--batch-sizes", "3")
	var log strings.Builder
	peer.Env, peer.Stderr = append(ndl.Env, "HF_HUB_OFFLINE=1"), &log
	text, err := peer.Output()
	if err != nil || !json.Valid(text) {
		t.Fatalf("%v\n%s\n%s", err, text, &log)
	}
	compared := gjson.GetBytes(text, "tasks").Array()
	if len(compared) != len(task.Builtin()) {
		t.Fatalf("%d tasks were compared", len(compared))
	}
	for _, c := range compared {
		near := c.Get("worst_difference").Num <= 1e-4
		if c.Get("task").Str == "wikitext" { // the harness adds up thousands in float32, which has no fourth decimal there
			near = c.Get("worst_relative").Num <= 1e-6
		}
		if !near || c.Get("other_generations").Num > 0 || c.Get("worst_score").Num > 1e-4 || c.Get("generations").Num+c.Get("log_likelihoods").Num == 0 {
			t.Error(c)
		}
	}
}
