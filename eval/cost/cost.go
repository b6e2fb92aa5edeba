package cost

import (
	"slices"
	"strconv"

	"github.com/ndlora/ndl/model"
)

// FLOP is the floating-point operations that one token of data takes in training.
type FLOP struct {
	Layers    float64 `json:"layers"` // the frozen projections
	Attention float64 `json:"attention"`
	Head      float64 `json:"head"`
	Adapter   float64 `json:"adapter"` // LoRA and the aggregator
	Barlow    float64 `json:"barlow_twins"`
	Total     float64 `json:"total"`
	Forward   float64 `json:"forward"` // the part of Total that inference takes too
}

// How many times its forward pass a product takes in training. A frozen one needs its input's
// gradient, and a trained one that of its weight too. Fused attention has two products
// forward, and five backward, as it computes the scores again.
const (
	frozenPasses    = 2
	trainedPasses   = 3
	attentionPasses = 3.5
)

// Count takes each row to be one document, which is when attention costs most.
func Count(c model.Config, s model.Settings) FLOP {
	var frozen, lora int
	for _, l := range c.Linears() {
		frozen += l.Out * l.In
		if slices.Contains(s.Targets, l.Name) {
			lora += s.Rank * (l.Out + l.In)
		}
	}
	p, d := float64(s.Streams), float64(c.Hidden)
	blocks := p * float64(c.Layers)
	keys, adapter := float64(s.SeqLen+1)/2, 2*blocks*float64(lora)
	if s.Streams > 1 {
		keys += float64(s.Prefix)
		adapter += 2 * p * d * (d + 1)
	}
	layers, head := 2*blocks*float64(frozen), 2*d*float64(c.Vocab)
	attention := 4 * blocks * keys * float64(c.Heads*c.HeadDim)

	f := FLOP{
		Layers: frozenPasses * layers, Attention: attentionPasses * attention, Head: frozenPasses * head,
		Adapter: trainedPasses * adapter, Forward: layers + attention + head + adapter,
	}
	if s.Barlow() {
		f.Barlow = trainedPasses * 2 * float64(s.Pairs()) * d * d
	}
	f.Total = f.Layers + f.Attention + f.Head + f.Adapter + f.Barlow
	return f
}

// Units is a row of the paper's Table 5, where one stream's forward pass is 1.
type Units struct {
	Forward  float64 `json:"forward"`
	Backward float64 `json:"backward"`
	Barlow   float64 `json:"barlow_twins"`
	Other    float64 `json:"other"`
}

// Total is the sum of the parts.
func (u Units) Total() float64 { return u.Forward + u.Backward + u.Barlow + u.Other }

// Variant is what one of the paper's variants costs. Ratios are to the first, standard LoRA.
type Variant struct {
	Preset    string `json:"preset"`
	Streams   int    `json:"streams"`
	Trainable int    `json:"trainable"`

	Paper         Units   `json:"paper"`
	PaperRelative float64 `json:"paper_relative"`

	FLOP      FLOP    `json:"flop"`
	Relative  float64 `json:"relative"`
	Inference float64 `json:"inference"`
	// Lifetime is the cost of pretraining and this training over that of pretraining alone.
	Lifetime float64 `json:"lifetime"`
}

// trainedShare is the paper's 20M tokens of training over its 1T of pretraining.
const trainedShare = 20e6 / 1e12

// PaperStreams is the P of the paper's table.
const PaperStreams = 4

// PaperModel is the shape of Qwen2.5-0.5B.
func PaperModel() model.Config {
	return model.Config{
		Type: "qwen2", Layers: 24, Hidden: 896, Inner: 4864, Heads: 14, KVHeads: 2, HeadDim: 64,
		Vocab: 151936, MaxPositions: 32768, Eps: 1e-6, Tied: true, Rope: model.Rope{Type: "default", Theta: 1e6, Partial: 1},
	}
}

// Variants prices the paper's variants for a model, a number of streams and a length of rows.
// Of the paper's units, only the forward pass follows the streams: it gives the others for P = 4.
func Variants(c model.Config, streams, seqLen int) ([]Variant, error) {
	p := float64(streams)
	variants := []Variant{
		{Preset: "standard", Streams: 1, Paper: Units{1, 2, 0, 0}},
		{Preset: "parscale", Streams: streams, Paper: Units{p, 0.005, 0, 0.01}},
		{Preset: "parscale-bt", Streams: streams, Paper: Units{p, 0.005, 0.1, 0.01}},
		{Preset: "stream-lora", Streams: streams, Paper: Units{p, 0.005, 0, 0.05}},
		{Preset: "nd-lora", Streams: streams, Paper: Units{p, 0.005, 1.6, 0.05}},
	}
	pretraining := trainedPasses * Count(c, model.Settings{Streams: 1, SeqLen: seqLen}).Forward
	for i := range variants {
		v, standard := &variants[i], &variants[0]
		s, err := model.Resolve(c, []model.Choice{
			{Key: "preset", Value: v.Preset},
			{Key: "streams", Value: strconv.Itoa(v.Streams)},
			{Key: "seq_len", Value: strconv.Itoa(seqLen)},
		})
		if err != nil {
			return nil, err
		}
		v.Trainable, v.FLOP = model.Trainable(c, s), Count(c, s)
		v.PaperRelative = v.Paper.Total() / standard.Paper.Total()
		v.Relative, v.Inference = v.FLOP.Total/standard.FLOP.Total, v.FLOP.Forward/standard.FLOP.Forward
		v.Lifetime = 1 + trainedShare*v.FLOP.Total/pretraining
	}
	return variants, nil
}
