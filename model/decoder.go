package model

import (
	"math"

	"github.com/ndlora/ndl/device"
)

// Capacity bounds what a Decoder does at once.
type Capacity struct {
	Tokens    int // in one Forward
	Asks      int // in one Predict
	Slots     int // tokens whose keys and values the cache holds
	Positions int // in one sequence
}

// Input is some consecutive tokens of one sequence.
type Input struct {
	IDs      []int32
	Position int           // of the first
	Past     []device.Span // the slots that hold the sequence's earlier tokens
	Slot     int           // these tokens are stored from this slot on
}

// Ask is a question about what follows one token of a Forward.
type Ask struct {
	Token  int   // counted through all of the inputs
	Target int32 // negative asks only for the likeliest token
}

// Prediction answers an Ask.
type Prediction struct {
	LogProb     float32 // of the target
	Best        int32   // the likeliest token
	BestLogProb float32
	// Disagreement is 1 − the root mean square of the cosines between the streams' final
	// states: 0 if they all point one way, or if there is one stream.
	Disagreement float32
}

// Decoder runs all of a model's streams forward over a cache of keys and values.
// Forward leaves each token's final states, which the other methods use until the next Forward.
type Decoder struct {
	*Model
	Capacity Capacity

	blocks []block
	acts   acts
	ids, x device.Tensor
	states device.Tensor // [tokens, P·d], after the final norm

	// A Predict gives one row of these to each token that it is asked about.
	rows       []int         // of each ask
	asked      device.Tensor // [asks, P·d]
	aggregator aggregator
	logits     device.Tensor // F32 [asks, V]
	cosines    device.Tensor // F32 [asks, pairs]

	targets, scores device.Tensor // I32 [asks, 1] and F32 [asks, 3]
}

// SettingsOf gives an adapter's settings, or those of the base model for nil.
func SettingsOf(adapter *Adapter) Settings {
	if adapter == nil {
		return Settings{Streams: 1}
	}
	return adapter.Settings
}

// NewDecoder puts an adapter beside a backbone. A nil adapter gives the base model.
func NewDecoder(net *Backbone, adapter *Adapter, room Capacity) (*Decoder, error) {
	m, err := newModel(net, SettingsOf(adapter), room.Positions, false)
	if err != nil {
		return nil, err
	}
	if adapter != nil {
		m.Device.Write(m.values, device.Raw(adapter.Values))
		m.Refresh()
	}
	dec := &Decoder{Model: m, Capacity: room, blocks: m.bind(Range{0, m.Settings.Streams})}
	_, err = device.Allocate(m.Device, dec.cut)
	return dec, err
}

// DecoderBytes is the memory that NewDecoder allocates.
func DecoderBytes(c Config, s Settings, precision device.Type, room Capacity) int {
	m := &Model{Backbone: &Backbone{Config: c}, Settings: s, layout: newLayout(c, s), precision: precision}
	dec := &Decoder{Model: m, Capacity: room, blocks: make([]block, c.Layers)}
	return device.Measure(func(a *device.Arena) {
		m.cut(a, room.Positions, false)
		dec.cut(a)
	})
}

func (dec *Decoder) cut(a *device.Arena) {
	c, streams, tokens, asks := dec.Config, dec.Settings.Streams, dec.Capacity.Tokens, dec.Capacity.Asks
	dec.acts = dec.cutActs(a, dec.cutScratch(a, streams*tokens), false)
	dec.ids, dec.x = a.New(device.I32, tokens, 1), a.New(dec.precision, streams*tokens, c.Hidden)
	dec.states, dec.asked = a.New(dec.precision, tokens, streams*c.Hidden), a.New(dec.precision, asks, streams*c.Hidden)
	dec.aggregator = dec.cutAggregator(a, asks)
	dec.logits, dec.cosines = a.New(device.F32, asks, c.Vocab), a.New(device.F32, asks, dec.Settings.Pairs())
	dec.targets, dec.scores = a.New(device.I32, asks, 1), a.New(device.F32, asks, 3)
	for i := range dec.blocks {
		dec.blocks[i].cache = a.New(dec.precision, streams*dec.Capacity.Slots, 2*c.keyWidth())
	}
}

// Forward runs the inputs as one batch.
func (dec *Decoder) Forward(inputs []Input) {
	var ids []int32
	pieces := make([]device.Piece, len(inputs))
	for i, in := range inputs {
		ids = append(ids, in.IDs...)
		pieces[i] = device.Piece{Len: len(in.IDs), Position: in.Position, Past: in.Past, Slot: in.Slot}
	}
	d, streams := dec.pass(pieces), dec.Settings.Streams
	x, a := dec.x.Slice(0, streams*len(ids)), dec.acts.top(streams*len(ids))
	d.Write(dec.ids.Slice(0, len(ids)), device.Raw(ids))
	d.Embed(x, dec.embedding, dec.ids.Slice(0, len(ids)))
	for i := range dec.blocks {
		dec.blocks[i].forward(d, a, x, x)
	}
	for s := range streams {
		d.RMSNorm(dec.state(Range{0, len(ids)}, s), x.Part(s, streams), dec.finalNorm, d.eps)
	}
}

// state is one stream's final states at some tokens.
func (dec *Decoder) state(tokens Range, stream int) device.Tensor {
	return dec.states.Slice(tokens.First, tokens.Len).Columns(stream*dec.Config.Hidden, dec.Config.Hidden)
}

// Replace overwrites one stream's final state at a token by another stream's.
func (dec *Decoder) Replace(token, stream, by int) {
	dec.Device.Copy(dec.state(Range{token, 1}, stream), dec.state(Range{token, 1}, by))
}

// States returns some tokens' final states, [tokens.Len, P·d].
func (dec *Decoder) States(tokens Range) ([]float32, error) {
	return device.Floats(dec.Device, dec.states.Slice(tokens.First, tokens.Len))
}

// Predict answers at least one ask. Neighbours that ask about the same token share the head's work.
func (dec *Decoder) Predict(asks []Ask) ([]Prediction, error) {
	d, pairs := dec.Device, dec.Settings.Pairs()
	var tokens []int
	targets := make([]int32, len(asks))
	dec.rows = dec.rows[:0]
	for i, ask := range asks {
		if i == 0 || ask.Token != asks[i-1].Token {
			tokens = append(tokens, ask.Token)
		}
		targets[i], dec.rows = ask.Target, append(dec.rows, len(tokens)-1)
	}
	asked, logits := dec.asked.Slice(0, len(tokens)), dec.logits.Slice(0, len(tokens))
	for _, run := range consecutive(tokens) {
		d.Copy(asked.Slice(run.First, run.Len), dec.states.Slice(tokens[run.First], run.Len))
	}
	d.Project(logits, dec.aggregator.forward(asked), dec.head, device.Terms{})
	d.Write(dec.targets.Slice(0, len(asks)), device.Raw(targets))
	for _, run := range consecutive(dec.rows) {
		d.CrossEntropy(dec.scores.Slice(run.First, run.Len), logits.Slice(dec.rows[run.First], run.Len), dec.targets.Slice(run.First, run.Len), 0)
	}
	var cosines []float32
	if pairs > 0 {
		d.Cosines(dec.cosines.Slice(0, len(tokens)), asked, dec.Settings.Streams)
		cosines, _ = device.Floats(d, dec.cosines.Slice(0, len(tokens))) // the next read reports a failure too
	}
	scores, err := device.Floats(d, dec.scores.Slice(0, len(asks)))
	if err != nil {
		return nil, err
	}
	predictions := make([]Prediction, len(asks))
	for i, row := range dec.rows {
		predictions[i] = Prediction{-scores[3*i], int32(scores[3*i+1]), scores[3*i+2], disagreement(cosines[row*pairs:][:pairs])}
	}
	return predictions, nil
}

// Logits copies out the V logits behind one answer of the last Predict.
func (dec *Decoder) Logits(dst []float32, ask int) error {
	return dec.Device.Read(device.Raw(dst), dec.logits.Slice(dec.rows[ask], 1))
}

func disagreement(squaredCosines []float32) float32 {
	if len(squaredCosines) == 0 {
		return 0
	}
	sum := 0.0
	for _, c := range squaredCosines {
		sum += float64(c)
	}
	return float32(max(0, 1-math.Sqrt(sum/float64(len(squaredCosines)))))
}

// consecutive cuts values into the runs along which they count up by one.
func consecutive(values []int) []Range {
	var runs []Range
	for i, v := range values {
		if i == 0 || v != values[i-1]+1 {
			runs = append(runs, Range{First: i})
		}
		runs[len(runs)-1].Len++
	}
	return runs
}
