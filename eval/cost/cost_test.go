package cost_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
)

func Example() {
	variants, _ := cost.Variants(cost.PaperModel(), 4, 1024)
	v := variants[len(variants)-1]
	fmt.Printf("%s trains %.1fM values at %.1f GFLOP a token; the paper counts %.3f times standard LoRA\n",
		v.Preset, float64(v.Trainable)/1e6, v.FLOP.Total/1e9, v.PaperRelative)
	// Output: nd-lora trains 10.3M values at 7.0 GFLOP a token; the paper counts 1.885 times standard LoRA
}

func TestCountOfASmallShape(t *testing.T) {
	c := model.Config{Type: "llama", Layers: 2, Hidden: 4, Inner: 6, Heads: 2, KVHeads: 1, HeadDim: 2, Vocab: 10}
	s := model.Settings{Streams: 3, Rank: 1, Targets: []string{"k_proj"}, Prefix: 5, SeqLen: 3, BTLambda: 1}
	// A block has 16 + 8 + 8 + 16 + 3·24 weights and runs 6 times; a token sees 2 + 5 keys on average.
	want := cost.FLOP{
		Layers: 4 * 6 * 120, Attention: 14 * 6 * 7 * 4, Head: 4 * 40, Adapter: 6 * (6*6 + 48 + 12), Barlow: 6 * 3 * 16,
		Total: 6256, Forward: 1440 + 672 + 80 + 192,
	}
	if got := cost.Count(c, s); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPaperModelIsTheReferenceShape(t *testing.T) {
	c, err := model.ReadConfig(filepath.Join(fixture.Root(t), "reference/shapes/qwen2.5-0.5b/config.json"))
	if err != nil || c != cost.PaperModel() {
		t.Errorf("the reference has %+v, %v", c, err)
	}
}
