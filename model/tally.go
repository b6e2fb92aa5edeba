package model

import (
	"math"
	"slices"

	"github.com/ndlora/ndl/device"
)

// Metrics are a step's figures, under the names of metrics.jsonl.
type Metrics struct {
	Step      int     `json:"step"`
	LR        float64 `json:"lr,omitempty"`
	CE        float64 `json:"ce"`
	Loss      float64 `json:"loss"`
	BT        float64 `json:"bt,omitempty"`
	Diversity float64 `json:"diversity,omitempty"`
	GradNorm  float64 `json:"grad_norm,omitempty"`

	Weights    []float64 `json:"-" cbor:"weights"`    // the aggregator's mean weight for each stream
	Similarity []float64 `json:"-" cbor:"similarity"` // D for each pair: (0,1), (0,2), … (1,2), …
}

// Tally is a row of sums over one micro-batch, kept on the device until the step ends.
// The tallies of devices that share a micro-batch add up to the whole.
type Tally struct{ ce, probs, cosines, norms device.Tensor }

// TallyWidth is the number of columns of a Tally.
func (s Settings) TallyWidth() int { return 1 + s.Streams + 2*s.Pairs() }

// Tally divides a cleared row, F32 [1, TallyWidth].
func (s Settings) Tally(row device.Tensor) Tally {
	return Tally{
		ce: row.Columns(0, 1), probs: row.Columns(1, s.Streams),
		cosines: row.Columns(1+s.Streams, s.Pairs()), norms: row.Columns(1+s.Streams+s.Pairs(), s.Pairs()),
	}
}

// Summarize turns the tallies of a step, one after another, into its losses and diversity.
func (s Settings) Summarize(tallies []float32, targets int, btWeight float32) Metrics {
	var m Metrics
	var batches, measured, tokens float64
	probs, cosines := make([]float64, s.Streams), make([]float64, s.Pairs())
	for row := range slices.Chunk(tallies, s.TallyWidth()) {
		m.CE += float64(row[0]) / float64(max(targets, 1))
		n := gather(probs, row[1:]) // a token's probabilities sum to 1
		if n > 0 {
			m.Diversity += math.Sqrt(gather(cosines, row[1+s.Streams:]) / n / float64(s.Pairs()))
			measured, tokens = measured+1, tokens+n
		}
		if norms := gather(make([]float64, s.Pairs()), row[1+s.Streams+s.Pairs():]); norms != 0 {
			m.BT += norms / float64(s.Pairs())
			batches++
		}
	}
	m.BT /= max(batches, 1)
	m.Loss = m.CE + float64(btWeight)*m.BT
	if measured > 0 {
		m.Diversity /= measured
		for _, p := range probs {
			m.Weights = append(m.Weights, s.Smooth(p/tokens))
		}
		for _, c := range cosines {
			m.Similarity = append(m.Similarity, math.Sqrt(c/tokens))
		}
	}
	return m
}

// gather adds the first values to sums, and returns their total.
func gather(sums []float64, values []float32) (total float64) {
	for i := range sums {
		sums[i] += float64(values[i])
		total += float64(values[i])
	}
	return total
}
