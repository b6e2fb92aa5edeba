package model

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/plural"
)

// MaxStreams is the largest P.
const MaxStreams = 16

// maxSteps keeps every step exact as a float32, in which ranks hand it on.
const maxSteps = 1 << 24

// defaultTokens is the paper's budget.
const defaultTokens = 20_000_000

// Settings are everything that decides a run's numbers, beside its model and its data.
type Settings struct {
	Streams    int      `yaml:"streams" json:"streams" help:"parallel streams, P"`
	Prefix     int      `yaml:"prefix" json:"prefix" help:"learned keys and values of each stream in each layer"`
	Rank       int      `yaml:"rank" json:"rank" help:"LoRA's rank"`
	Alpha      float64  `yaml:"alpha" json:"alpha" help:"LoRA's update is scaled by alpha/rank"`
	Dropout    float64  `yaml:"dropout" json:"dropout" help:"dropout on LoRA's input"`
	Targets    []string `yaml:"targets,flow" json:"targets" help:"projections that get LoRA, or all"`
	SharedLoRA bool     `yaml:"shared_lora" json:"shared_lora" help:"one LoRA serves all streams"`
	Smoothing  float64  `yaml:"smoothing" json:"smoothing" help:"share of the aggregator's weight that is spread evenly"`

	BTLayer  int     `yaml:"bt_layer" json:"bt_layer" help:"block whose output Barlow Twins reads, from 1 (default 5/6 of the layers)"`
	BTLambda float64 `yaml:"bt_lambda" json:"bt_lambda" help:"strength of Barlow Twins (default 0.29 at P = 2, 0.127 from P = 8, else 0.578)"`
	BTScale  string  `yaml:"bt_scale" json:"bt_scale" help:"relative (to the first step's bt) or absolute"`
	BTTarget string  `yaml:"bt_target" json:"bt_target" help:"what correlations are pulled toward: identity or zero"`

	SeqLen     int     `yaml:"seq_len" json:"seq_len" help:"tokens in a row"`
	Batch      int     `yaml:"batch" json:"batch" help:"rows in a step"`
	MicroBatch int     `yaml:"micro_batch" json:"micro_batch" help:"rows that Barlow Twins is taken over"`
	Steps      int     `yaml:"steps,omitempty" json:"steps,omitempty" help:"length of the run in steps"`
	Tokens     int     `yaml:"tokens,omitempty" json:"tokens,omitempty" help:"length of the run in tokens (default 20M, or one pass if that is less)"`
	Epochs     float64 `yaml:"epochs,omitempty" json:"epochs,omitempty" help:"length of the run in passes over the data"`

	LR          float64 `yaml:"lr" json:"lr" help:"peak learning rate"`
	MinLR       float64 `yaml:"min_lr" json:"min_lr" help:"learning rate of the last step"`
	Warmup      float64 `yaml:"warmup" json:"warmup" help:"share of the steps over which the rate climbs"`
	WeightDecay float64 `yaml:"weight_decay" json:"weight_decay" help:"AdamW's decay, on all but biases"`
	Clip        float64 `yaml:"clip" json:"clip" help:"largest norm of the whole gradient"`

	Shuffle   bool   `yaml:"shuffle" json:"shuffle" help:"take the rows in a new order on each pass"`
	Seed      int64  `yaml:"seed" json:"seed" help:"decides the order, the first values and dropout"`
	Precision string `yaml:"precision" json:"precision" help:"bf16 or fp32"`
}

// defaults leaves out what depends on the model or on P; Resolve fills that in.
func defaults() Settings {
	return Settings{
		Streams: 4, Prefix: 48, Rank: 16, Alpha: 32, Dropout: 0.1, Targets: Targets[:3:3], Smoothing: 0.1,
		BTScale: "relative", BTTarget: "identity",
		SeqLen: 1024, Batch: 64, MicroBatch: 4,
		LR: 3e-4, MinLR: 1e-5, Warmup: 0.02, WeightDecay: 0.1, Clip: 1,
		Shuffle: true, Seed: 42, Precision: "bf16",
	}
}

// ParsePrecision reads "bf16" or "fp32".
func ParsePrecision(name string) (device.Type, error) {
	for _, t := range []device.Type{device.BF16, device.F32} {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
	}
	return 0, badValue{"precision", fmt.Errorf("precision is %q: use bf16 or fp32", name)}
}

// Type is the type of weights and activations.
func (s Settings) Type() device.Type {
	t, _ := ParsePrecision(s.Precision) // Check has seen it
	return t
}

// Pairs is the number of pairs of streams.
func (s Settings) Pairs() int { return s.Streams * (s.Streams - 1) / 2 }

// MicroBatches is the number of micro-batches in a step.
func (s Settings) MicroBatches() int { return s.Batch / s.MicroBatch }

// Barlow reports whether the loss has a Barlow Twins term.
func (s Settings) Barlow() bool { return s.Streams > 1 && s.BTLambda > 0 }

// prefix is the number of learned keys that a stream really has.
func (s Settings) prefix() int {
	if s.Streams == 1 {
		return 0
	}
	return s.Prefix
}

// RowsWanted is how many rows the run could use, or 0 for all that there are.
func (s Settings) RowsWanted() int {
	if s.Epochs > 0 {
		return 0
	}
	perStep := s.Batch * s.SeqLen
	return s.Batch * cmp.Or(s.Steps, (cmp.Or(s.Tokens, defaultTokens)+perStep-1)/perStep)
}

// Fit returns the settings with the run's length in Steps, for a corpus of so many rows.
func (s Settings) Fit(rows int) (Settings, error) {
	if rows < s.Batch {
		return s, fmt.Errorf("too little data: it fills %s of %d tokens, and a step takes %d: add data, or lower batch or seq_len",
			plural.Count(rows, "row"), s.SeqLen+1, s.Batch)
	}
	steps := s.RowsWanted() / s.Batch
	switch {
	case s.Epochs > 0:
		steps = int(s.Epochs*float64(rows)/float64(s.Batch) + 1e-9)
	case s.Steps == 0 && s.Tokens == 0:
		steps = min(steps, rows/s.Batch)
	}
	if steps < 1 {
		return s, fmt.Errorf("epochs %v of %s is less than one step of %d: raise epochs or lower batch", s.Epochs, plural.Count(rows, "row"), s.Batch)
	}
	if steps > maxSteps {
		return s, fmt.Errorf("the run would take %d steps, and the limit is %d: shorten it, or raise batch or seq_len", steps, maxSteps)
	}
	s.Steps, s.Tokens, s.Epochs = steps, 0, 0
	return s, nil
}

// LearningRate is the rate of a step, counted from 1: a linear climb, then a cosine fall.
func (s Settings) LearningRate(step int) float64 {
	ramp := int(math.Ceil(s.Warmup * float64(s.Steps)))
	if step <= ramp {
		return s.LR * float64(step) / float64(ramp)
	}
	done := float64(step-ramp) / float64(s.Steps-ramp)
	return s.MinLR + (s.LR-s.MinLR)*(1+math.Cos(math.Pi*done))/2
}

// Diff describes each setting that differs, as "rank is 8, not 16", where 8 is s's value.
func (s Settings) Diff(other Settings) []string {
	var diffs []string
	for _, key := range Keys() {
		if a, b := key.of(&s).Interface(), key.of(&other).Interface(); !reflect.DeepEqual(a, b) {
			diffs = append(diffs, fmt.Sprintf("%s is %v, not %v", key.Name, a, b))
		}
	}
	return diffs
}

// Check returns the first setting that is out of range, or at odds with another or the model.
func (s Settings) Check(c Config) error {
	_, precision := ParsePrecision(s.Precision)
	err := cmp.Or(
		within("streams", s.Streams, 1, MaxStreams), within("rank", s.Rank, 1, 1024), above0("alpha", s.Alpha),
		within("dropout", s.Dropout, 0, 0.99), within("seq_len", s.SeqLen, 2, 1<<20),
		within("batch", s.Batch, 1, 1<<16), within("micro_batch", s.MicroBatch, 1, 1<<16),
		within("steps", s.Steps, 0, maxSteps), within("tokens", s.Tokens, 0, 1<<50), within("epochs", s.Epochs, 0, 1e6),
		above0("lr", s.LR), within("min_lr", s.MinLR, 0, math.MaxFloat32), within("warmup", s.Warmup, 0, 1),
		within("weight_decay", s.WeightDecay, 0, 1e6), above0("clip", s.Clip), precision, s.checkStreams(c))
	switch {
	case err != nil:
		return err
	case len(s.Targets) == 0:
		return fmt.Errorf("targets is empty: name some of %s, or all", strings.Join(Targets, ", "))
	case s.MicroBatch > s.Batch:
		return fmt.Errorf("micro_batch %d is more than batch %d: set micro_batch to %[2]d, or raise batch", s.MicroBatch, s.Batch)
	case s.Batch%s.MicroBatch != 0:
		below := s.Batch - s.Batch%s.MicroBatch
		return fmt.Errorf("batch %d is not a multiple of micro_batch %d: use %d or %d", s.Batch, s.MicroBatch, below, below+s.MicroBatch)
	case s.SeqLen > c.MaxPositions:
		return fmt.Errorf("seq_len %d is more than the model's %d positions: use %[2]d or less", s.SeqLen, c.MaxPositions)
	case s.MinLR > s.LR:
		return fmt.Errorf("min_lr %v is above lr %v: lower min_lr", s.MinLR, s.LR)
	}
	for _, target := range s.Targets {
		err = cmp.Or(err, oneOf("targets", target, Targets...))
	}
	return err
}

// checkStreams covers the settings that a single stream ignores.
func (s Settings) checkStreams(c Config) error {
	if s.Streams == 1 {
		return nil
	}
	err := cmp.Or(
		within("prefix", s.Prefix, 0, 4096), within("smoothing", s.Smoothing, 0, 1), within("bt_lambda", s.BTLambda, 0, 1e6),
		oneOf("bt_scale", s.BTScale, "relative", "absolute"), oneOf("bt_target", s.BTTarget, "identity", "zero"))
	if err == nil && s.Barlow() && (s.BTLayer < 1 || s.BTLayer > c.Layers) {
		return fmt.Errorf("bt_layer is %d, but the model has %d layers: use 1 to %[2]d", s.BTLayer, c.Layers)
	}
	return err
}

// badValue is a fault of one setting alone.
type badValue struct {
	key string
	error
}

func within[N int | float64](key string, value, low, high N) error {
	if value >= low && value <= high {
		return nil
	}
	return badValue{key, fmt.Errorf("%s is %v: use a value from %v to %v", key, value, low, high)}
}

func above0(key string, value float64) error {
	if value > 0 {
		return nil
	}
	return badValue{key, fmt.Errorf("%s is %v: use a value above 0", key, value)}
}

func oneOf(key, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return badValue{key, fmt.Errorf("%s has %q: use one of %s", key, value, strings.Join(allowed, ", "))}
}
