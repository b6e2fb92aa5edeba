package model

import (
	"github.com/ndlora/ndl/device"
)

// Capacity bounds what a Decoder does at once.
type Capacity struct {
	Tokens    int // in one Forward
	Slots     int // tokens whose keys and values the cache holds
	Positions int // in one sequence
}

// Input is some consecutive tokens of one sequence.
type Input struct {
	IDs      []int32
	Position int           // of the first
	Past     []device.Span // the slots that hold the sequence's earlier tokens
	Slot     int           // these tokens are stored from this slot on
	Outputs  int           // how many of the last tokens' predictions are wanted
}

// Score is what the model makes of one target.
type Score struct {
	LogProb     float32
	Best        int32 // the likeliest token
	BestLogProb float32
}

// Decoder runs all of a model's streams forward over a cache of keys and values.
// Forward leaves a list of outputs, which the other methods read until the next Forward.
type Decoder struct {
	*Model
	Capacity Capacity

	blocks     []block
	acts       acts
	ids, x     device.Tensor
	states     device.Tensor // [outputs, P·d], after the final norm
	aggregator aggregator
	logits     device.Tensor // F32 [slice, V]
	scores     device.Tensor // F32 [outputs, 3]
	outputs    int
}

// NewDecoder puts an adapter beside a backbone. A nil adapter gives the base model.
func NewDecoder(net *Backbone, adapter *Adapter, room Capacity) (*Decoder, error) {
	if adapter == nil {
		adapter = &Adapter{Settings: Settings{Streams: 1}}
	}
	m, err := newModel(net, adapter.Settings, room.Positions, false)
	if err != nil {
		return nil, err
	}
	m.Device.Write(m.values, device.Raw(adapter.Values))
	m.Refresh()
	dec := &Decoder{Model: m, Capacity: room, blocks: m.bind(Range{0, m.Settings.Streams})}
	_, err = device.Allocate(m.Device, dec.cut)
	return dec, err
}

func (dec *Decoder) cut(a *device.Arena) {
	c, streams, tokens := dec.Config, dec.Settings.Streams, dec.Capacity.Tokens
	dec.acts = dec.cutActs(a, dec.cutScratch(a, streams*tokens), false)
	dec.ids, dec.x = a.New(device.I32, tokens, 1), a.New(dec.precision, streams*tokens, c.Hidden)
	dec.states, dec.aggregator = a.New(dec.precision, tokens, streams*c.Hidden), dec.cutAggregator(a, tokens)
	dec.logits, dec.scores = a.New(device.F32, min(tokens, 256), c.Vocab), a.New(device.F32, tokens, 3)
	for i := range dec.blocks {
		dec.blocks[i].cache = a.New(dec.precision, streams*dec.Capacity.Slots, 2*c.keyWidth())
	}
}

// Forward runs the inputs as one batch. Its outputs are theirs, in order.
func (dec *Decoder) Forward(inputs []Input) {
	var ids []int32
	var pieces []device.Piece
	var wanted []Range
	for _, in := range inputs {
		ids = append(ids, in.IDs...)
		pieces = append(pieces, device.Piece{Len: len(in.IDs), Position: in.Position, Past: in.Past, Slot: in.Slot})
		if first := len(ids) - in.Outputs; len(wanted) > 0 && wanted[len(wanted)-1].End() == first {
			wanted[len(wanted)-1].Len += in.Outputs
		} else {
			wanted = append(wanted, Range{first, in.Outputs})
		}
	}
	d, streams := dec.pass(pieces), dec.Settings.Streams
	x, a := dec.x.Slice(0, streams*len(ids)), dec.acts.top(streams*len(ids))
	d.Write(dec.ids.Slice(0, len(ids)), device.Raw(ids))
	d.Embed(x, dec.embedding, dec.ids.Slice(0, len(ids)))
	for i := range dec.blocks {
		dec.blocks[i].forward(d, a, x, x)
	}
	dec.outputs = 0
	for _, w := range wanted {
		for s := range streams {
			d.RMSNorm(dec.state(dec.outputs, w.Len, s), x.Part(s, streams).Slice(w.First, w.Len), dec.finalNorm, d.eps)
		}
		dec.outputs += w.Len
	}
}

// state is one stream's final states for n outputs.
func (dec *Decoder) state(first, n, stream int) device.Tensor {
	return dec.states.Slice(first, n).Columns(stream*dec.Config.Hidden, dec.Config.Hidden)
}

// Replace overwrites one stream's final state at an output by another stream's.
func (dec *Decoder) Replace(output, stream, by int) {
	dec.Device.Copy(dec.state(output, 1, stream), dec.state(output, 1, by))
}

// States returns the outputs' final states, [outputs, P·d].
func (dec *Decoder) States() ([]float32, error) {
	return device.Floats(dec.Device, dec.states.Slice(0, dec.outputs))
}

// Score scores a target for each output. A negative target asks only for the likeliest token.
func (dec *Decoder) Score(targets []int32) ([]Score, error) {
	d := dec.Device
	d.Write(dec.ids.Slice(0, dec.outputs), device.Raw(targets))
	dec.eachSlice(Range{0, dec.outputs}, func(r Range, logits device.Tensor) {
		d.CrossEntropy(dec.scores.Slice(r.First, r.Len), logits, dec.ids.Slice(r.First, r.Len), 0)
	})
	raw, err := device.Floats(d, dec.scores.Slice(0, dec.outputs))
	scores := make([]Score, len(raw)/3)
	for i := range scores {
		scores[i] = Score{-raw[3*i], int32(raw[3*i+1]), raw[3*i+2]}
	}
	return scores, err
}

// Logits fills dst, [outputs.Len, V], with some outputs' logits.
func (dec *Decoder) Logits(dst []float32, outputs Range) error {
	dec.eachSlice(outputs, func(r Range, logits device.Tensor) {
		// The device holds a failure until Sync.
		_ = dec.Device.Read(device.Raw(dst[(r.First-outputs.First)*logits.Cols:][:logits.Len()]), logits)
	})
	return dec.Device.Sync()
}

// eachSlice merges the streams, and computes the logits of some outputs a slice at a time.
func (dec *Decoder) eachSlice(outputs Range, use func(Range, device.Tensor)) {
	y := dec.aggregator.forward(dec.states.Slice(outputs.First, outputs.Len))
	for done := 0; done < y.Rows; done += dec.logits.Rows {
		logits := dec.logits.Slice(0, min(dec.logits.Rows, y.Rows-done))
		dec.Device.Project(logits, y.Slice(done, logits.Rows), dec.head, device.Terms{})
		use(Range{outputs.First + done, logits.Rows}, logits)
	}
}
