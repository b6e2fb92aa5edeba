package model_test

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/model/safetensors"
)

func newAdapter(t *testing.T, c model.Config, pairs string) *model.Adapter {
	s, err := model.Resolve(c, flags(pairs))
	must(t, err)
	return model.NewAdapter(c, s)
}

func TestFirstValues(t *testing.T) {
	c := open(t, fixture.Path(t, "models/tiny-llama")).Config
	for pairs, deviationOfB := range map[string]float64{"": 1e-4, "shared_lora=true": 0, "streams=1": 0} {
		for _, tensor := range newAdapter(t, c, pairs).Tensors() {
			want, special := map[string]float64{
				".lora_a": 1 / math.Sqrt(3*float64(c.Hidden)), ".lora_b": deviationOfB, ".bias": 0,
			}[filepath.Ext(tensor.Name)]
			if !special {
				want = 0.02
			}
			squares, values := 0.0, slices.Concat(tensor.Runs...)
			for _, v := range values {
				squares += float64(v * v)
			}
			if got := math.Sqrt(squares / float64(len(values))); math.Abs(got-want) > 0.1*want {
				t.Errorf("%q: %s has deviation %v, want %v", pairs, tensor.Name, got, want)
			}
		}
	}
}

func TestAdapterFolder(t *testing.T) {
	base, run := open(t, fixture.Path(t, "models/tiny-llama")), t.TempDir()
	dir, want := filepath.Join(run, "adapter"), newAdapter(t, base.Config, "streams=3 targets=k_proj,v_proj,up_proj rank=3")
	fingerprint, err := base.Fingerprint()
	must(t, err)
	must(t, want.Save(dir, model.Base{Name: "tiny", Fingerprint: fingerprint}))
	otherDir := copyOfTiny(t, "", "")
	reshard(t, otherDir, func(tensors []safetensors.Tensor) { tensors[0].Runs[0][0]++ })
	other := open(t, otherDir)
	fresh := func() *model.Adapter { return model.ZeroAdapter(want.Config, want.Settings) }
	for _, path := range []string{dir, run, filepath.Join(dir, "adapter.safetensors")} {
		saved, err := model.OpenAdapter(path)
		must(t, err)
		if got, err := saved.Load(base); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s does not give the adapter back: %v", path, err)
		}
		if got := fresh(); got.Adopt(path, base) != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("a run cannot start from %s", path)
		}
		_, err = saved.Load(other)
		wantError(t, err, "adapter for another model", "tiny")
		wantError(t, fresh().Adopt(path, other), "adapter for another model", "tiny")
	}

	bare := filepath.Join(t.TempDir(), "adapter.safetensors")
	writeTensors(t, bare, want.Tensors())
	must(t, fresh().Adopt(bare, other))
	spoilt := fresh().Tensors()
	spoilt[0].Runs[1][2] = float32(math.Inf(-1))
	writeTensors(t, bare, spoilt)
	wantError(t, fresh().Adopt(bare, other), "layers.0.k_proj.lora_a is not finite at index 434")

	for pairs, message := range map[string]string{
		"streams=3 targets=k_proj,v_proj,up_proj rank=4": "has shape [3 3 144], not [3 4 144]",
		"streams=3 targets=q_proj rank=3":                "lacks the tensor layers.0.q_proj.lora_a",
		"streams=3 targets=k_proj,v_proj rank=3":         "extra tensor layers.0.up_proj.lora_a",
	} {
		wantError(t, newAdapter(t, base.Config, pairs).Adopt(dir, base), dir, message)
	}

	card := filepath.Join(dir, "adapter.json")
	text, err := os.ReadFile(card)
	must(t, err)
	write(t, card, strings.Replace(string(text), `"format_version": 1`, `"format_version": 2`, 1))
	_, err = model.OpenAdapter(dir)
	wantError(t, err, "upgrade ndl")
}
