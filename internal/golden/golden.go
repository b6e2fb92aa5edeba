// Package golden holds training to runs that reference/cases.py computed in float64.
// It is for tests only.
package golden

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/model/safetensors"
	"github.com/ndlora/ndl/packed"
)

// Names lists the cases. The first two are in testdata, and Open skips the others where they are missing.
var Names = []string{"all-targets", "plain-lora", "nd-lora", "long", "packed", "parscale"}

// tolerance bounds ‖ours − golden‖ / ‖golden‖. In fp32 the gradient is held to it tensor by tensor.
var tolerance = map[device.Type]struct{ gradient, loss, norm, change, logits float64 }{
	device.F32:  {gradient: 1e-3, loss: 1e-5, norm: 1e-4, change: 1e-2, logits: 1e-5},
	device.BF16: {gradient: 4e-2, loss: 2e-3, norm: 1e-2, change: 0.2, logits: 2e-2},
}

// Case is one run at one precision.
type Case struct {
	Dir, ModelDir string
	Model         *model.Pretrained
	Settings      model.Settings
}

// Open finds a case.
func Open(t testing.TB, name string, precision device.Type) *Case {
	t.Helper()
	base := "models/tiny-qwen2"
	if name == "all-targets" || name == "plain-lora" {
		base = "models/tiny-llama"
	}
	return OpenDir(t, fixture.Path(t, "golden/"+name), fixture.Path(t, base), precision)
}

// OpenDir opens a case that reference/cases.py wrote anywhere.
func OpenDir(t testing.TB, dir, modelDir string, precision device.Type) *Case {
	t.Helper()
	c := &Case{Dir: dir, ModelDir: modelDir}
	var err error
	c.Model, err = model.Open(c.ModelDir)
	must(t, err)
	t.Cleanup(c.Model.Close)
	choices, err := model.ReadChoices(c.File("run.yaml"))
	must(t, err)
	c.Settings, err = model.Resolve(c.Model.Config, choices, []model.Choice{{Key: "precision", Value: precision.String()}})
	must(t, err)
	return c
}

// File is the path of one of the case's files.
func (c *Case) File(name string) string { return filepath.Join(c.Dir, name) }

// Args are the flags that make ndl-coord up train the case.
func (c *Case) Args() []string {
	return []string{
		"--model", c.ModelDir, "--config", c.File("run.yaml"), "--data", c.File("documents.jsonl"),
		"--init-adapter", c.File("first.safetensors"), "--precision", c.Settings.Precision,
	}
}

// First is the adapter that the run starts from.
func (c *Case) First(t testing.TB) *model.Adapter {
	return c.read(t, c.File("first.safetensors"))
}

func (c *Case) read(t testing.TB, path string) *model.Adapter {
	t.Helper()
	a := model.NewAdapter(c.Model.Config, c.Settings)
	must(t, a.Import(path))
	return a
}

// Rows are the run's rows, in order.
func (c *Case) Rows(t testing.TB) []packed.Row {
	var tokens packed.Row
	for _, document := range lines[struct {
		IDs packed.Row `json:"input_ids"`
	}](t, c.File("documents.jsonl")) {
		document.IDs[0] |= packed.Opens
		tokens = append(tokens, document.IDs...)
	}
	var rows []packed.Row
	for n := c.Settings.SeqLen + 1; len(tokens) >= n; tokens = tokens[n:] {
		rows = append(rows, tokens[:n])
	}
	return rows
}

// CheckLogits compares the first row's logits, before training.
func (c *Case) CheckLogits(t testing.TB, got []float32) {
	t.Helper()
	file, err := safetensors.Open(c.File("logits.safetensors"))
	must(t, err)
	defer file.Close()
	want, err := file.Floats("logits")
	must(t, err)
	check(t, "logits", Distance(got, want), tolerance[c.Settings.Type()].logits)
}

// CheckGradient compares the first step's flat gradient.
func (c *Case) CheckGradient(t testing.TB, flat []float32) {
	t.Helper()
	want, limit := c.read(t, c.File("gradient.safetensors")), tolerance[c.Settings.Type()].gradient
	check(t, "gradient", Distance(flat, want.Values), limit)
	if c.Settings.Type() == device.F32 {
		got := (&model.Adapter{Config: want.Config, Settings: want.Settings, Values: flat}).Tensors()
		for i, tensor := range want.Tensors() {
			check(t, "gradient of "+tensor.Name, Distance(slices.Concat(got[i].Runs...), slices.Concat(tensor.Runs...)), limit)
		}
	}
}

// CheckMetrics compares every step's figures.
func (c *Case) CheckMetrics(t testing.TB, got []model.Metrics) {
	t.Helper()
	want, limit := lines[model.Metrics](t, c.File("metrics.jsonl")), tolerance[c.Settings.Type()]
	if len(got) != len(want) {
		t.Fatalf("%d steps, want %d", len(got), len(want))
	}
	for i, w := range want {
		g := got[i]
		for _, figure := range []struct {
			name             string
			got, want, limit float64
		}{
			{"step", float64(g.Step), float64(w.Step), 0}, {"lr", g.LR, w.LR, 1e-12},
			{"ce", g.CE, w.CE, limit.loss}, {"bt", g.BT, w.BT, limit.loss}, {"loss", g.Loss, w.Loss, limit.loss},
			{"diversity", g.Diversity, w.Diversity, limit.loss}, {"grad_norm", g.GradNorm, w.GradNorm, limit.norm},
		} {
			if !(math.Abs(figure.got-figure.want) <= figure.limit*figure.want) {
				t.Errorf("step %d: %s is %v, want %v within %g", w.Step, figure.name, figure.got, figure.want, figure.limit)
			}
		}
	}
}

// CheckLast compares how far the flat adapter has moved by the end.
func (c *Case) CheckLast(t testing.TB, flat []float32) {
	t.Helper()
	got, want := make([]float32, len(flat)), c.read(t, c.File("last.safetensors")).Values
	for i, first := range c.First(t).Values {
		got[i], want[i] = flat[i]-first, want[i]-first
	}
	check(t, "last − first adapter", Distance(got, want), tolerance[c.Settings.Type()].change)
}

// CheckRun compares what ndl-coord left in its --out folder.
func (c *Case) CheckRun(t testing.TB, out string) {
	t.Helper()
	c.CheckMetrics(t, lines[model.Metrics](t, filepath.Join(out, "metrics.jsonl")))
	c.CheckLast(t, c.read(t, filepath.Join(out, "adapter", "adapter.safetensors")).Values)
}

// Distance is ‖got − want‖ / ‖want‖, or NaN if the lengths differ.
func Distance(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.NaN()
	}
	var apart, size float64
	for i, w := range want {
		apart += math.Pow(float64(got[i])-float64(w), 2)
		size += float64(w) * float64(w)
	}
	if apart == 0 {
		return 0
	}
	return math.Sqrt(apart / size)
}

func check(t testing.TB, what string, distance, limit float64) {
	t.Helper()
	if !(distance <= limit) {
		t.Errorf("%s: relative error %.3g, want at most %g", what, distance, limit)
	}
}

func lines[T any](t testing.TB, path string) (values []T) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	for line := range bytes.Lines(text) {
		var value T
		must(t, json.Unmarshal(line, &value))
		values = append(values, value)
	}
	return values
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
