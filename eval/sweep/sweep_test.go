package sweep_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/eval/sweep"
	"github.com/ndlora/ndl/model"
)

func Example() {
	s, err := sweep.Read("../../sweeps/streams.yaml")
	if err != nil {
		panic(err)
	}
	jobs, err := s.Plan(cost.PaperModel(), "runs/streams", nil)
	if err != nil {
		panic(err)
	}
	for _, job := range jobs {
		fmt.Printf("%s %.1fM\n", job.Name, float64(job.Trainable)/1e6)
	}
	// Output:
	// standard-r32 17.6M
	// standard-r64 35.2M
	// standard-r128 70.4M
	// parscale-p2 19.8M
	// parscale-p4 39.6M
	// parscale-p8 79.2M
	// nd-lora-p2 5.1M
	// nd-lora-p4 10.3M
	// nd-lora-p8 20.6M
}

func plan(t *testing.T, text, out string, overrides ...model.Choice) ([]*sweep.Job, error) {
	path := filepath.Join(t.TempDir(), "s.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	s, err := sweep.Read(path)
	if err != nil {
		return nil, err
	}
	return s.Plan(cost.PaperModel(), out, overrides)
}

func TestShippedSweeps(t *testing.T) {
	for name, runs := range map[string]int{"small": 3, "streams": 9, "table4": 6, "table6": 3, "table10": 4, "table11": 4} {
		text, err := os.ReadFile("../../sweeps/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		if jobs, err := plan(t, string(text), t.TempDir()); err != nil || len(jobs) != runs {
			t.Errorf("%s has %d runs: %v", name, len(jobs), err)
		}
	}
}

func TestGrid(t *testing.T) {
	const text = "\uFEFFSettings: {rank: 2, steps: 5, lr: 0.1}\r\n\r\nruns:\r\n  plain:\r\n" +
		"  a: &a\r\n    rank: 3\r\n    grid: {streams: [2, 3], targets: [[q_proj, v_proj]], bt-lambda: 0.5}\r\n  b: *a\r\n"
	jobs, err := plan(t, text, t.TempDir(), model.Choice{Key: "tokens", Value: "1k"})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, job := range jobs[:3] {
		s := job.Settings
		got = append(got, fmt.Sprint(job.Name, " ", s.Streams, s.Rank, s.Targets, s.Steps, s.Tokens, s.LR))
	}
	want := []string{
		"plain 4 2 [q_proj k_proj v_proj] 0 1000 0.1",
		"a-p2-q_proj+v_proj-bt_lambda0.5 2 3 [q_proj v_proj] 0 1000 0.1",
		"a-p3-q_proj+v_proj-bt_lambda0.5 3 3 [q_proj v_proj] 0 1000 0.1",
	}
	if len(jobs) != 5 || !slices.Equal(got, want) {
		t.Errorf("%d runs start with %q", len(jobs), got)
	}
}

func TestBadFiles(t *testing.T) {
	many := "[" + strings.Repeat("1, ", 40) + "]"
	for text, cause := range map[string]string{
		"":                                      "has no runs",
		"runs: [a, b]":                          `s.yaml:1: write one "key: value"`,
		"runs: {a: }\nmodle: m":                 `s.yaml:2: unknown key "modle": did you mean model?`,
		"runs: {a: }\n---\nruns: {b: }":         "s.yaml:3: runs is given twice",
		"runs: {a: }\ndata: [[x]]":              "data needs a name",
		"runs:\n  a: {rnak: 2}":                 `s.yaml:2: unknown setting "rnak": did you mean rank?`,
		"runs: {a: {rank: [2, 4]}}":             "under grid",
		"runs: {a: {rank: 2, grid: {rank: 4}}}": "both set rank",
		"runs: {a: {grid: {rank: [4, 4]}}}":     "two runs are named a-r4",
		"runs: {a: {grid: {rank: []}}}":         "a grid of 0 runs",
		"runs: {../a: }":                        "cannot name a run",
		"runs: {report: }":                      "cannot name a run",
		"runs: {a: , b: {batch: 6}}":            "run b: batch 6 is not a multiple",
		"runs: {a: {grid: {seed: " + many + ", rank: " + many + "}}}": "a grid of 1600 runs",
	} {
		if _, err := plan(t, text, t.TempDir()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

// script leaves what a finished command does in the folder that its last flag names.
const script = `for last; do :; done; out=${last#--out=}; echo "$0 $*"
mkdir -p "$out" && echo '{"format_version": 1}' | tee "$out/adapter.json" > "$out/results.json"`

func TestSkipsWhatIsDone(t *testing.T) {
	out := t.TempDir()
	do := func(text, evalScript string) (commands string, err error) {
		jobs, err := plan(t, "model: m\nruns: {a: }\n"+text, out)
		if err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		err = jobs[0].Do(t.Context(), sweep.Commands{
			Train: []string{"sh", "-c", script, "train"}, Eval: []string{"sh", "-c", evalScript, "eval"}, Log: &log,
		})
		for line := range strings.Lines(log.String()) {
			commands += strings.Fields(line)[0]
		}
		return commands, err
	}
	if got, err := do("", "exit 3"); got != "train" || err == nil || !strings.Contains(err.Error(), "evaluating a: exit status 3") {
		t.Errorf("ran %q: %v", got, err)
	}
	for _, step := range []struct{ text, remove, want string }{
		{want: "eval"},
		{},
		{remove: "eval", want: "eval"},
		{remove: "train", want: "traineval"},
		{text: "eval: {limit: 5}", want: "eval"},
		{text: "eval: {limit: 5}\nsettings: {rank: 2}", want: "traineval"},
	} {
		if step.remove != "" {
			os.RemoveAll(filepath.Join(out, "a", step.remove))
		}
		if got, err := do(step.text, script); got != step.want || err != nil {
			t.Errorf("%+v ran %q: %v", step, got, err)
		}
	}
}

// interrupter ends a context when a command first prints.
type interrupter struct {
	log    []byte
	cancel func()
}

func (i *interrupter) Write(text []byte) (int, error) {
	i.cancel()
	i.log = append(i.log, text...)
	return len(text), nil
}

func TestInterruptLetsTheCommandSave(t *testing.T) {
	jobs, err := plan(t, "runs: {a: }", t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	out := &interrupter{cancel: cancel}
	const slow = `trap 'echo saved; exit 1' TERM; echo started; while :; do sleep 0.05; done`
	err = jobs[0].Do(ctx, sweep.Commands{Train: []string{"sh", "-c", slow}, Log: out})
	if string(out.log) != "started\nsaved\n" || err == nil || err.Error() != "training a: interrupted" {
		t.Errorf("it printed %q: %v", out.log, err)
	}
}
