package export_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/export"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/model/safetensors"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// source is a model with a random adapter, strong enough for each tensor to move the logits.
func source(t testing.TB, dir, settings string) export.Source {
	t.Helper()
	base, err := model.Open(dir)
	must(t, err)
	t.Cleanup(base.Close)
	var choices []model.Choice
	for setting := range strings.FieldsSeq(settings) {
		key, value, _ := strings.Cut(setting, "=")
		choices = append(choices, model.Choice{Key: key, Value: value})
	}
	s, err := model.Resolve(base.Config, choices)
	must(t, err)
	adapter, random := model.NewAdapter(base.Config, s), rand.New(rand.NewPCG(1, 2))
	for i := range adapter.Values {
		adapter.Values[i] = 0.1 * float32(random.NormFloat64())
	}
	return export.Source{Adapter: adapter, Base: base, Name: dir, Dir: dir}
}

func readJSON(t *testing.T, path string, value any) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(text, value))
}

func ExampleWrite() {
	base, _ := model.Open("../testdata/models/tiny-llama")
	defer base.Close()
	settings, _ := model.Resolve(base.Config, []model.Choice{{Key: "streams", Value: "1"}})
	dir, _ := os.MkdirTemp("", "export")
	defer os.RemoveAll(dir)

	source := export.Source{Adapter: model.NewAdapter(base.Config, settings), Base: base, Name: "someone/tiny-llama"}
	fmt.Println(export.Write(context.Background(), dir, export.Smallest(settings), source))
	files, _ := os.ReadDir(dir)
	fmt.Println(files)
	// Output:
	// <nil>
	// [- adapter_config.json - adapter_model.safetensors]
}

func TestPEFT(t *testing.T) {
	s, dir := source(t, fixture.Path(t, "models/tiny-llama"), "streams=1 rank=4 targets=k_proj,down_proj"), t.TempDir()
	s.Name = "someone/tiny@v2"
	must(t, export.Write(t.Context(), dir, export.PEFT, s))

	var config struct {
		Base     string `json:"base_model_name_or_path"`
		Revision string
	}
	if readJSON(t, filepath.Join(dir, "adapter_config.json"), &config); config.Base != "someone/tiny" || config.Revision != "v2" {
		t.Errorf("the base is %+v", config)
	}
	file, err := safetensors.Open(filepath.Join(dir, "adapter_model.safetensors"))
	must(t, err)
	defer file.Close()
	const last = "base_model.model.model.layers.1.mlp.down_proj.lora_B.weight"
	values, err := file.Floats(last)
	must(t, err)
	if want := s.Adapter.Tensors(); len(file.Entries) != len(want) || !slices.Equal(values, slices.Concat(want[len(want)-1].Runs...)) ||
		!slices.Equal(file.Entries[last].Shape, []int{144, 4}) {
		t.Errorf("the tensors are %v", file.Entries)
	}
}

func TestTheIndexFindsEveryTensor(t *testing.T) {
	dir := t.TempDir()
	must(t, export.Write(t.Context(), dir, export.Transformers, source(t, fixture.Path(t, "models/tiny-llama"), "streams=2")))
	var index struct {
		Holder map[string]string `json:"weight_map"`
	}
	readJSON(t, filepath.Join(dir, "model.safetensors.index.json"), &index)
	for _, name := range []string{"lm_head.weight", "aggregator.gate.bias", "model.layers.1.self_attn.prefix_v", "model.layers.0.self_attn.q_proj.lora_a"} {
		file, err := safetensors.Open(filepath.Join(dir, index.Holder[name]))
		must(t, err)
		_, err = file.Floats(name)
		must(t, errors.Join(err, file.Close()))
	}
	var tokenizer map[string]any
	if readJSON(t, filepath.Join(dir, "tokenizer_config.json"), &tokenizer); tokenizer["eos_token"] != "<|endoftext|>" || tokenizer["model_input_names"] == nil {
		t.Errorf("the tokenizer's configuration is %v", tokenizer)
	}
	for _, name := range []string{"tokenizer.json", "modeling_ndlora.py"} {
		_, err := os.Stat(filepath.Join(dir, name))
		must(t, err)
	}
}

func TestRefusalsLeaveTheFolderAsItWas(t *testing.T) {
	s := source(t, fixture.Path(t, "models/tiny-llama"), "streams=2")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx         context.Context
		format      export.Format
		holds, want string
	}{
		{t.Context(), export.PEFT, "", "has 2 streams"},
		{t.Context(), "gguf", "", "use peft or transformers"},
		{t.Context(), export.Transformers, "notes.txt", "already holds notes.txt"},
		{cancelled, export.Transformers, "", "canceled"},
	} {
		dir := t.TempDir()
		if c.holds != "" {
			must(t, os.WriteFile(filepath.Join(dir, c.holds), nil, 0o644))
		}
		before, _ := os.ReadDir(dir)
		err := export.Write(c.ctx, dir, c.format, s)
		if after, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), c.want) || len(after) != len(before) {
			t.Errorf("got %v and the files %v, want %q", err, after, c.want)
		}
	}
}
