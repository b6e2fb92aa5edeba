package model_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/model/safetensors"
)

func open(t *testing.T, dir string) *model.Pretrained {
	t.Helper()
	p, err := model.Open(dir)
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

// copyOfTiny copies tiny-llama, with one replacement made in its config.
func copyOfTiny(t *testing.T, old, new string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(fixture.Path(t, "models/tiny-llama"))))
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	must(t, err)
	write(t, filepath.Join(dir, "config.json"), strings.Replace(string(config), old, new, 1))
	return dir
}

func writeTensors(t *testing.T, path string, tensors []safetensors.Tensor) {
	file, err := io.ReadAll(safetensors.Encode(tensors, nil))
	must(t, err)
	write(t, path, string(file))
}

// reshard stores a model's tensors as fp32 in two shards, after edit has seen them.
func reshard(t *testing.T, dir string, edit func([]safetensors.Tensor)) {
	whole := filepath.Join(dir, "model.safetensors")
	file, err := safetensors.Open(whole)
	must(t, err)
	defer file.Close()
	var tensors []safetensors.Tensor
	for name, entry := range file.Entries {
		values, err := file.Floats(name)
		must(t, err)
		tensors = append(tensors, safetensors.Tensor{Name: name, Shape: entry.Shape, Runs: [][]float32{values}})
	}
	edit(tensors)
	writeTensors(t, filepath.Join(dir, "a.safetensors"), tensors[:5])
	writeTensors(t, filepath.Join(dir, "b.safetensors"), tensors[5:])
	write(t, whole+".index.json", fmt.Sprintf(`{"weight_map": {%q: "a.safetensors", %q: "b.safetensors"}}`, tensors[0].Name, tensors[5].Name))
	must(t, os.Remove(whole))
}

func TestOpenRefusesWhatItCannotRunExactly(t *testing.T) {
	const act = `"hidden_act": "silu"`
	for _, test := range []struct{ old, new, want string }{
		{`"llama"`, `"gpt2"`, `model_type is "gpt2"`},
		{act, `"hidden_act": "gelu"`, "hidden_act"},
		{act, `"rope_scaling": {"type": "yarn", "factor": 4}`, `RoPE kind is "yarn"`},
		{act, `"rope_parameters": {"rope_type": "linear"}`, `RoPE kind is "linear"`},
		{act, `"rope_scaling": {"rope_type": "llama3"}`, "llama3 RoPE needs"},
		{act, `"partial_rotary_factor": 0.5`, "whole heads"},
		{act, `"use_sliding_window": true`, "sliding-window"},
		{act, `"quantization_config": {}`, "quantized"},
		{act, `"attention_bias": true`, "lacks the tensor model.layers.0.self_attn.k_proj.bias"},
		{`"num_hidden_layers": 2`, `"num_hidden_layers": 1`, "holds the tensor model.layers.1."},
		{`"intermediate_size": 208`, `"intermediate_size": 200`, "down_proj.weight has shape [144 208], but the config calls for [144 200]"},
		{`"num_key_value_heads": 1`, `"num_key_value_heads": 2`, "multiple of"},
		{`"vocab_size": 1000,`, ``, "vocab_size is 0 or missing"},
		{`{`, `[`, "config.json"},
	} {
		dir := copyOfTiny(t, test.old, test.new)
		_, err := model.Open(dir)
		wantError(t, err, dir, test.want)
	}
}

func TestOpenNamesDamagedShards(t *testing.T) {
	dir := copyOfTiny(t, "", "")
	reshard(t, dir, func([]safetensors.Tensor) {})
	must(t, os.Truncate(filepath.Join(dir, "b.safetensors"), 5000))
	_, err := model.Open(dir)
	wantError(t, err, "b.safetensors: cut off at byte 5000")

	must(t, os.Remove(filepath.Join(dir, "a.safetensors")))
	_, err = model.Open(dir)
	wantError(t, err, "lacks the shard a.safetensors")

	write(t, filepath.Join(dir, "model.safetensors.index.json"), `{"weight_map": {"x": "../elsewhere"}}`)
	_, err = model.Open(dir)
	wantError(t, err, "must lie in the model's folder")
}

func TestFingerprintFollowsValuesAndNotStorage(t *testing.T) {
	fingerprint := func(dir string) string {
		f, err := open(t, dir).Fingerprint()
		must(t, err)
		return f
	}
	// Adapters store it, so it never changes.
	const want = "56186ee0a94b920f01ba090148380527"
	sharded, edited := copyOfTiny(t, `"rope_theta": 10000.0`, `"rope_parameters": {"rope_theta": 1e4}`), copyOfTiny(t, "", "")
	reshard(t, sharded, func([]safetensors.Tensor) {})
	reshard(t, edited, func(tensors []safetensors.Tensor) { tensors[3].Runs[0][100]++ })
	for dir, same := range map[string]bool{
		copyOfTiny(t, "{", "\ufeff{"): true, sharded: true, edited: false, copyOfTiny(t, "10000.0", "500.0"): false,
	} {
		if got := fingerprint(dir); (got == want) != same {
			t.Errorf("%s: got %s; the same as %s: %v", dir, got, want, same)
		}
	}
}

// checkLogits compares with what transformers_logits.py left in a file.
func checkLogits(t *testing.T, modelDir, path string) {
	file, err := safetensors.Open(path)
	must(t, err)
	defer file.Close()
	want, err := file.Floats("logits")
	must(t, err)
	tokens, err := file.Floats("ids")
	must(t, err)
	var ids []int32
	for _, id := range tokens {
		ids = append(ids, int32(id))
	}
	// fp32 leaves the order of sums; bf16 rounds each of a few hundred operations by 2⁻⁹.
	for precision, limit := range map[device.Type]float64{device.F32: 1e-5, device.BF16: 3e-2} {
		d, err := cpu.Open(precision)
		must(t, err)
		defer d.Close()
		net, err := model.Load(d, open(t, modelDir))
		must(t, err)
		n := len(ids)
		decoder, err := model.NewDecoder(net, nil, model.Capacity{Tokens: n, Asks: n, Slots: n, Positions: n})
		must(t, err)
		decoder.Forward([]model.Input{{IDs: ids}})
		asks, got := make([]model.Ask, n), make([]float32, len(want))
		for i := range asks {
			asks[i].Token = i
		}
		_, err = decoder.Predict(asks)
		must(t, err)
		for i, logits := range slices.Collect(slices.Chunk(got, net.Config.Vocab)) {
			must(t, decoder.Logits(logits, i))
		}
		apart := golden.Distance(got, want)
		t.Logf("%v: relative error %.2g", precision, apart)
		if !(apart < limit) {
			t.Errorf("want less than %g", limit)
		}
	}
}

func TestLogitsMatchThePeerTransformers(t *testing.T) {
	python, out := fixture.Python(t), t.TempDir()
	real, err := hub.Model(t.Context(), "HuggingFaceTB/SmolLM2-135M-Instruct", nil)
	must(t, err)
	if output, err := exec.Command(python, "testdata/transformers_logits.py", real, fixture.Path(t, "models/sample.txt"), out).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Run("SmolLM2", func(t *testing.T) { checkLogits(t, real, filepath.Join(out, "real.safetensors")) })
	for _, name := range []string{"qwen2-fp16-sharded", "qwen3", "llama3", "llama-biases"} {
		t.Run(name, func(t *testing.T) { checkLogits(t, filepath.Join(out, name), filepath.Join(out, name+".safetensors")) })
	}
}
