package export_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/export"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/model/safetensors"
)

func TestPeersGetOurLogits(t *testing.T) {
	python, dir := fixture.Python(t), t.TempDir()
	run := func(args ...string) {
		cmd := exec.Command(python, args...)
		cmd.Env = append(os.Environ(), "HF_MODULES_CACHE="+t.TempDir(), "OMP_NUM_THREADS=1", "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_PROGRESS_BARS=1")
		output, err := cmd.CombinedOutput()
		t.Logf("%s", output)
		must(t, err)
	}
	run("testdata/make_models.py", dir)

	var exports []string
	for _, family := range []string{"llama", "qwen2", "qwen3"} {
		for i, c := range []struct {
			format   export.Format
			settings string
		}{
			{export.PEFT, "streams=1 targets=all rank=4 alpha=6.5"},
			{export.Transformers, "streams=1"},
			{export.Transformers, "streams=3 targets=all rank=8 prefix=5"},
			{export.Transformers, "streams=2 shared_lora=true prefix=0 smoothing=0.3"},
		} {
			s, out := source(t, filepath.Join(dir, family), c.settings), filepath.Join(dir, fmt.Sprint(family, "_", i))
			must(t, export.Write(t.Context(), out, c.format, s))
			must(t, os.WriteFile(out+".safetensors", logits(t, s), 0o644))
			exports = append(exports, out)
		}
	}
	run(append([]string{"testdata/check.py"}, exports...)...)
}

// logits is a file of some ids, and what ndl makes of them.
func logits(t *testing.T, s export.Source) []byte {
	const n = 40
	d, err := cpu.Offer().Open(device.F32)
	must(t, err)
	defer d.Close()
	net, err := model.Load(d, s.Base)
	must(t, err)
	decoder, err := model.NewDecoder(net, s.Adapter, model.Capacity{Tokens: n, Asks: n, Slots: n, Positions: n})
	must(t, err)
	vocab := s.Base.Config.Vocab
	ids, asFloats, values := make([]int32, n), make([]float32, n), make([]float32, n*vocab)
	asks := make([]model.Ask, n)
	for i := range ids {
		ids[i] = int32((7 + 37*i) % vocab)
		asFloats[i], asks[i].Token = float32(ids[i]), i
	}
	decoder.Forward([]model.Input{{IDs: ids}})
	_, err = decoder.Predict(asks)
	must(t, err)
	for i := range asks {
		must(t, decoder.Logits(values[i*vocab:][:vocab], i))
	}
	file, err := io.ReadAll(safetensors.Encode([]safetensors.Tensor{
		{Name: "ids", Shape: []int{n}, Runs: [][]float32{asFloats}}, {Name: "logits", Shape: []int{n, vocab}, Runs: [][]float32{values}},
	}, nil))
	must(t, err)
	return file
}
