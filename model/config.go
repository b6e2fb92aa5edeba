package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ndlora/ndl/internal/textfile"
)

// Config is the shape of a frozen decoder.
type Config struct {
	Type         string  `json:"model_type"`
	Layers       int     `json:"num_hidden_layers"`
	Hidden       int     `json:"hidden_size"`
	Inner        int     `json:"intermediate_size"`
	Heads        int     `json:"num_attention_heads"`
	KVHeads      int     `json:"num_key_value_heads"`
	HeadDim      int     `json:"head_dim"`
	Vocab        int     `json:"vocab_size"`
	MaxPositions int     `json:"max_position_embeddings"`
	Eps          float64 `json:"rms_norm_eps"`
	Tied         bool    `json:"tie_word_embeddings"`
	AttnBias     bool    `json:"attention_bias"`
	MLPBias      bool    `json:"mlp_bias"`
	Rope         Rope    `json:"rope_parameters"`
}

// families holds the defaults that transformers gives each architecture.
var families = map[string]Config{
	"llama": {MaxPositions: 2048},
	"qwen2": {MaxPositions: 32768},
	"qwen3": {MaxPositions: 32768, HeadDim: 128},
}

// configFile adds the older spellings, and the features that must be off.
type configFile struct {
	Config
	Theta         float64  `json:"rope_theta"`
	Scaling       Rope     `json:"rope_scaling"`
	Partial       float64  `json:"partial_rotary_factor"`
	Activation    string   `json:"hidden_act"`
	SlidingWindow bool     `json:"use_sliding_window"`
	LayerTypes    []string `json:"layer_types"`
	Quantization  any      `json:"quantization_config"`
}

// ReadConfig reads a config.json as transformers 4 or 5 writes it.
func ReadConfig(path string) (Config, error) {
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("%s has no %s: name the folder of a model in Hugging Face's layout", filepath.Dir(path), filepath.Base(path))
	}
	if err != nil {
		return Config{}, err
	}
	c, err := parseConfig(text)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func parseConfig(text []byte) (Config, error) {
	var f configFile
	if err := json.Unmarshal(text, &f); err != nil {
		return Config{}, fmt.Errorf("%w: restore the model's own file", err)
	}
	family, known := families[f.Type]
	if !known {
		return Config{}, fmt.Errorf("model_type is %q: use a llama, qwen2 or qwen3 model", f.Type)
	}
	c := f.Config
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadDim = cmp.Or(c.HeadDim, family.HeadDim, c.Hidden/max(c.Heads, 1))
	c.MaxPositions = cmp.Or(c.MaxPositions, family.MaxPositions)
	c.Eps = cmp.Or(c.Eps, 1e-6)
	c.Rope = cmp.Or(f.Scaling, c.Rope)
	c.Rope.Theta = cmp.Or(c.Rope.Theta, f.Theta, 10000)
	c.Rope.Type, c.Rope.OldType = cmp.Or(c.Rope.Type, c.Rope.OldType, "default"), ""
	c.Rope.Partial = cmp.Or(c.Rope.Partial, f.Partial, 1)
	return c, cmp.Or(f.checkFeatures(), c.checkSizes(), c.Rope.check())
}

func (f configFile) checkFeatures() error {
	switch {
	case f.Activation != "" && f.Activation != "silu":
		return fmt.Errorf("hidden_act is %q: use a model with silu", f.Activation)
	case f.SlidingWindow || slices.ContainsFunc(f.LayerTypes, func(t string) bool { return t != "full_attention" }):
		return errors.New("sliding-window attention is on: use a model with full attention")
	case f.Quantization != nil:
		return errors.New("the weights are quantized: use the model's bf16, fp16 or fp32 release")
	}
	return nil
}

func (c Config) checkSizes() error {
	const most = 1 << 22
	for _, size := range []struct {
		key         string
		value, most int
	}{
		{"num_hidden_layers", c.Layers, 1024}, {"hidden_size", c.Hidden, most}, {"intermediate_size", c.Inner, most},
		{"num_attention_heads", c.Heads, 1024}, {"num_key_value_heads", c.KVHeads, 1024}, {"head_dim", c.HeadDim, 1024},
		{"vocab_size", c.Vocab, most},
	} {
		if size.value < 1 || size.value > size.most {
			return fmt.Errorf("%s is %d or missing: it must be from 1 to %d", size.key, size.value, size.most)
		}
	}
	if c.Heads%c.KVHeads != 0 {
		return fmt.Errorf("num_attention_heads %d must be a multiple of num_key_value_heads %d", c.Heads, c.KVHeads)
	}
	if c.HeadDim%2 != 0 {
		return fmt.Errorf("head_dim %d must be even, since RoPE turns pairs", c.HeadDim)
	}
	return nil
}

// A site is one of a block's four fused projections.
type site int

const (
	siteQKV site = iota
	siteOut
	siteGateUp
	siteDown
	sites
)

// Linear is one of a block's seven projections, as checkpoints store it.
type Linear struct {
	Name    string // "q_proj"
	Module  string // "self_attn" or "mlp"
	Out, In int
	Bias    bool
}

// Targets are the projections that LoRA can adapt.
var Targets = []string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}

// Path is the projection's name in a checkpoint, up to ".weight" or ".bias".
func (l Linear) Path(layer int) string { return blockPath(layer, l.Module, l.Name) }

func blockPath(layer int, names ...string) string {
	return fmt.Sprintf("model.layers.%d.%s", layer, strings.Join(names, "."))
}

// fused lists the projections that each site stacks.
func (c Config) fused() [sites][]Linear {
	q, kv := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	qkvBias, outBias, mlpBias := c.AttnBias, c.AttnBias, c.MLPBias && c.Type == "llama"
	if c.Type == "qwen2" {
		qkvBias, outBias = true, false
	}
	return [sites][]Linear{
		siteQKV: {
			{"q_proj", "self_attn", q, c.Hidden, qkvBias},
			{"k_proj", "self_attn", kv, c.Hidden, qkvBias},
			{"v_proj", "self_attn", kv, c.Hidden, qkvBias},
		},
		siteOut: {{"o_proj", "self_attn", c.Hidden, q, outBias}},
		siteGateUp: {
			{"gate_proj", "mlp", c.Inner, c.Hidden, mlpBias},
			{"up_proj", "mlp", c.Inner, c.Hidden, mlpBias},
		},
		siteDown: {{"down_proj", "mlp", c.Hidden, c.Inner, mlpBias}},
	}
}

// Linears lists a block's projections in the order of Targets.
func (c Config) Linears() []Linear {
	fused := c.fused()
	return slices.Concat(fused[:]...)
}

// normsHeads reports whether queries and keys are normalised head by head.
func (c Config) normsHeads() bool { return c.Type == "qwen3" }

func (c Config) queryWidth() int { return c.Heads * c.HeadDim }
func (c Config) keyWidth() int   { return c.KVHeads * c.HeadDim }
func (c Config) qkvWidth() int   { return c.queryWidth() + 2*c.keyWidth() }

// The tensors outside the blocks.
const (
	embeddingName = "model.embed_tokens.weight"
	finalNormName = "model.norm.weight"
	headName      = "lm_head.weight"
)

// tensors gives the shape of every tensor that a checkpoint must hold.
func (c Config) tensors() map[string][]int {
	shapes := map[string][]int{embeddingName: {c.Vocab, c.Hidden}, finalNormName: {c.Hidden}}
	if !c.Tied {
		shapes[headName] = shapes[embeddingName]
	}
	for i := range c.Layers {
		for _, norm := range c.norms(i, new(frozenBlock)) {
			shapes[norm.name] = []int{norm.width}
		}
		for _, l := range c.Linears() {
			shapes[l.Path(i)+".weight"] = []int{l.Out, l.In}
			if l.Bias {
				shapes[l.Path(i)+".bias"] = []int{l.Out}
			}
		}
	}
	return shapes
}

// Parameters is the number of frozen values.
func (c Config) Parameters() int {
	total := 0
	for _, shape := range c.tensors() {
		total += product(shape)
	}
	return total
}

func product(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}
