package model_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"go.yaml.in/yaml/v3"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func paperModel(t *testing.T) model.Config {
	c, err := model.ReadConfig(filepath.Join(fixture.Root(t), "reference/shapes/qwen2.5-0.5b/config.json"))
	must(t, err)
	return c
}

// flags makes a layer of choices from "key=value" pairs.
func flags(pairs string) (choices []model.Choice) {
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		choices = append(choices, model.Choice{Key: key, Value: value, Where: "--" + key})
	}
	return choices
}

func TestPresetsAreThePapersVariants(t *testing.T) {
	c := paperModel(t)
	for pairs, want := range map[string]string{
		"":                               "P=4 r=16 targets=3 shared=false bt=20/relative/0.578 10.3M",
		"streams=2":                      "P=2 r=16 targets=3 shared=false bt=20/relative/0.29 5.1M",
		"preset=nd-lora streams=8":       "P=8 r=16 targets=3 shared=false bt=20/relative/0.127 20.6M",
		"preset=standard":                "P=1 r=64 targets=7 shared=false bt=20/relative/0 35.2M",
		"preset=standard rank=128":       "P=1 r=128 targets=7 shared=false bt=20/relative/0 70.4M",
		"preset=parscale streams=2":      "P=2 r=32 targets=7 shared=true bt=20/relative/0 19.8M",
		"preset=parscale-bt":             "P=4 r=64 targets=7 shared=true bt=16/absolute/0.00102 39.6M",
		"preset=stream-lora":             "P=4 r=16 targets=7 shared=false bt=20/relative/0 39.6M",
		"preset=Stream_LoRA_BT":          "P=4 r=16 targets=7 shared=false bt=16/absolute/0.00102 39.6M",
		"preset=no-mlp":                  "P=4 r=16 targets=4 shared=false bt=16/relative/0.578 13.0M",
		"preset=no-attention bt_layer=3": "P=4 r=16 targets=3 shared=false bt=3/relative/0.578 30.9M",
	} {
		s, err := model.Resolve(c, flags(pairs))
		must(t, err)
		got := fmt.Sprintf("P=%d r=%d targets=%d shared=%v bt=%d/%s/%.3g %.1fM",
			s.Streams, s.Rank, len(s.Targets), s.SharedLoRA, s.BTLayer, s.BTScale, s.BTLambda, float64(model.Trainable(c, s))/1e6)
		if got != want {
			t.Errorf("%q gives %s, want %s", pairs, got, want)
		}
	}
}

func TestLaterLayersWin(t *testing.T) {
	s, err := model.Resolve(paperModel(t), flags("rank=8 alpha=4 tokens=1M bt_lambda=0.5"), flags("preset=parscale alpha=2 steps=7"))
	must(t, err)
	if s.Rank != 8 || s.Alpha != 2 || !s.SharedLoRA || s.BTLambda != 0.5 || s.Steps != 7 || s.Tokens != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestBadSettingsNameTheFix(t *testing.T) {
	for pairs, want := range map[string]string{
		"micro_bach=2":              "did you mean micro_batch?",
		"preset=parscal":            "did you mean parscale?",
		"targets=q_proj,vproj":      "did you mean v_proj?",
		"targets=":                  "targets is empty",
		"batch=30":                  "use 28 or 32",
		"batch=2":                   "set micro_batch to 2",
		"streams=17":                "from 1 to 16",
		"rank=1.5":                  "whole number",
		"lr=0,001":                  "use a number",
		"lr=nan":                    "use a number",
		"lr=1e-6":                   "lower min_lr",
		"shuffle=maybe":             "true or false",
		"steps=0":                   "above 0",
		"steps=5 epochs=1":          "--steps and --epochs both set",
		"bt_layer=25":               "use 1 to 24",
		"bt_scale=rel":              "relative, absolute",
		"seq_len=40000":             "32768 positions",
		"precision=fp16":            "bf16 or fp32",
		"preset=standard streams=8": "set rank to 128",
	} {
		_, err := model.Resolve(paperModel(t), flags(pairs))
		wantError(t, err, want)
	}
	if _, err := model.Resolve(paperModel(t), flags("streams=1 bt_layer=99 smoothing=7")); err != nil {
		t.Errorf("one stream must ignore the settings of several: %v", err)
	}
}

func TestRunFilesAsPeopleSaveThem(t *testing.T) {
	c, path := paperModel(t), filepath.Join(t.TempDir(), "run.yaml")
	want, err := model.Resolve(c, flags("micro_batch=2 targets=q_proj,v_proj shuffle=false tokens=2000000"))
	must(t, err)
	clean := "micro_batch: 2\ntargets: [q_proj, v_proj]\nshuffle: false\ntokens: 2000000\n"
	resolved, err := yaml.Marshal(want)
	must(t, err)
	for _, text := range []string{
		clean, string(resolved), "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		string(device.Raw(utf16.Encode([]rune("\ufeff" + clean)))),
		"---\n# mine\n\nMicro-Batch: '2'\ntargets:\n  - V_PROJ\n  - q_proj\nshuffle: No\ntokens: 2M\n---\n",
		`{"micro_batch": 2.0, "targets": "q_proj, v_proj", "shuffle": false, "tokens": 2e6}`,
	} {
		choices, err := model.ReadChoices(write(t, path, text))
		must(t, err)
		if got, err := model.Resolve(c, choices); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %v %v", text, got.Diff(want), err)
		}
	}
	for text, want := range map[string]string{
		"rank: 4\nrank: 8\n":   "run.yaml:2 both set rank",
		"rank: 4\nstrems: 2\n": "run.yaml:2: unknown setting",
		"lora:\n  rank: 4\n":   "run.yaml:1: lora holds nested keys",
		"rank = 4\n":           "key: value",
		"rank:\n":              "run.yaml:1: rank is \"\"",
	} {
		choices, err := model.ReadChoices(write(t, path, text))
		if err == nil {
			_, err = model.Resolve(c, choices)
		}
		wantError(t, err, want)
	}
}

func TestFitSetsTheLength(t *testing.T) {
	for _, test := range []struct {
		pairs       string
		rows, steps int
	}{{"", 1e6, 306}, {"", 200, 3}, {"tokens=65537", 64, 2}, {"steps=50", 64, 50}, {"epochs=2.5", 100, 3}, {"", 63, 0}, {"epochs=0.1", 100, 0}} {
		s, err := model.Resolve(paperModel(t), flags(test.pairs))
		must(t, err)
		if s, err = s.Fit(test.rows); s.Steps != test.steps || (err != nil) != (test.steps == 0) {
			t.Errorf("%q on %d rows: %d steps and %v, want %d", test.pairs, test.rows, s.Steps, err, test.steps)
		}
	}
}

func TestLearningRateClimbsAndFalls(t *testing.T) {
	s := model.Settings{Steps: 10, Warmup: 0.15, LR: 1, MinLR: 0.2}
	for step, want := range map[int]float64{1: 0.5, 2: 1, 6: 0.6, 10: 0.2} {
		if got := s.LearningRate(step); math.Abs(got-want) > 1e-12 {
			t.Errorf("step %d: %v, want %v", step, got, want)
		}
	}
}

func ExampleResolve() {
	config := model.Config{Layers: 24, Hidden: 896, MaxPositions: 32768}
	s, _ := model.Resolve(config, []model.Choice{{Key: "preset", Value: "parscale"}, {Key: "streams", Value: "8"}})
	fmt.Println(s.Streams, s.Rank, s.SharedLoRA)
	// Output: 8 128 true
}

func TestNoLengthPassesTheLimitOnSteps(t *testing.T) {
	for _, length := range []string{"tokens=1b", "epochs=1e6"} {
		s, err := model.Resolve(model.Config{Layers: 6, MaxPositions: 16}, flags(length+" seq_len=16 batch=1 micro_batch=1"))
		must(t, err)
		_, err = s.Fit(1000)
		wantError(t, err, "the limit is 16777216")
	}
}

func FuzzChoice(f *testing.F) {
	f.Add("tokens", "2_0m")
	f.Add("Targets", "q_proj, all")
	f.Add("shuffle", "no")
	c := model.Config{Layers: 6, Hidden: 64, MaxPositions: 1024}
	f.Fuzz(func(t *testing.T, key, value string) {
		s, err := model.Resolve(c, []model.Choice{{Key: key, Value: value}})
		if err == nil {
			s, err = s.Fit(1 << 16)
		}
		if err == nil {
			must(t, s.Check(c))
		}
	})
}
