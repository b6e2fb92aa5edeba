package devicetest

import (
	"math"
	"slices"

	"github.com/ndlora/ndl/device"
)

func rotate(x, angles matrix, pieces []device.Piece, inverse bool) matrix {
	var positions []int
	for _, piece := range pieces {
		for t := range piece.Len {
			positions = append(positions, piece.Position+t)
		}
	}
	half := angles.cols / 2
	return build(x.rows, x.cols, func(i, j int) float64 {
		position := positions[i%len(positions)]
		cos, sin := angles.at(position, j%half), angles.at(position, half+j%half)
		if inverse {
			sin = -sin
		}
		if j%angles.cols < half {
			return x.at(i, j)*cos - x.at(i, j+half)*sin
		}
		return x.at(i, j)*cos + x.at(i, j-half)*sin
	})
}

// attention is the shape of a call to Attend.
type attention struct {
	streams, heads, kvHeads, size, prefix int
	pieces                                []device.Piece
}

// operands are what attention reads, or their gradients.
type operands struct{ qkv, prefixK, prefixV, cache matrix }

// query is one head of one token.
type query struct {
	stream, row, head int
	first             int // the row at which its piece starts
	past              []device.Span
}

func (a attention) rows() int {
	n := 0
	for _, piece := range a.pieces {
		n += piece.Len
	}
	return a.streams * n
}

// queries lists every head of every token.
func (a attention) queries() []query {
	var all []query
	first := 0
	for stream := range a.streams {
		for _, piece := range a.pieces {
			for i := range piece.Len * a.heads {
				all = append(all, query{stream, first + i/a.heads, i % a.heads, first, piece.Past})
			}
			first += piece.Len
		}
	}
	return all
}

// seen lists the keys and values that q sees, as views of x.
func (a attention) seen(q query, x operands) (keys, values [][]float64) {
	group := q.head / (a.heads / a.kvHeads)
	for i := range a.prefix {
		row := (q.stream*a.kvHeads+group)*a.prefix + i
		keys, values = append(keys, x.prefixK.row(row)), append(values, x.prefixV.row(row))
	}
	see := func(kv []float64) {
		keys, values = append(keys, run(kv, group, a.size)), append(values, run(kv, a.kvHeads+group, a.size))
	}
	for _, span := range q.past {
		for i := range span.Len {
			see(x.cache.part(q.stream, a.streams).row(span.Start + i))
		}
	}
	for row := q.first; row <= q.row; row++ {
		see(x.qkv.row(row)[a.heads*a.size:])
	}
	return keys, values
}

// of is q's head in a matrix with a row a token.
func (a attention) of(q query, m matrix) []float64 { return run(m.row(q.row), q.head, a.size) }

func (a attention) probabilities(q []float64, keys [][]float64) []float64 {
	probs := make([]float64, len(keys))
	for i, key := range keys {
		probs[i] = dot(q, key) / math.Sqrt(float64(a.size))
	}
	softmax(probs)
	return probs
}

// store returns the cache with every piece's keys and values in its slots.
func (a attention) store(cache, qkv matrix) matrix {
	cache.data = slices.Clone(cache.data)
	row := 0
	for stream := range a.streams {
		for _, piece := range a.pieces {
			for t := range piece.Len {
				copy(cache.part(stream, a.streams).row(piece.Slot+t), qkv.row(row)[a.heads*a.size:])
				row++
			}
		}
	}
	return cache
}

func (a attention) forward(x operands) matrix {
	out := zeros(a.rows(), a.heads*a.size)
	for _, q := range a.queries() {
		keys, values := a.seen(q, x)
		for i, p := range a.probabilities(a.of(q, x.qkv), keys) {
			addScaled(a.of(q, out), p, values[i])
		}
	}
	return out
}

func (a attention) backward(dOut matrix, x operands) operands {
	grad := operands{
		qkv:     zeros(x.qkv.rows, x.qkv.cols),
		prefixK: zeros(x.prefixK.rows, a.size),
		prefixV: zeros(x.prefixV.rows, a.size),
	}
	scale := 1 / math.Sqrt(float64(a.size))
	for _, q := range a.queries() {
		keys, values := a.seen(q, x)
		dKeys, dValues := a.seen(q, grad)
		probs := a.probabilities(a.of(q, x.qkv), keys)
		dScores := make([]float64, len(probs))
		for i, p := range probs {
			dScores[i] = dot(a.of(q, dOut), values[i])
			addScaled(dValues[i], p, a.of(q, dOut))
		}
		softmaxBackward(dScores, probs)
		for i, dScore := range dScores {
			addScaled(a.of(q, grad.qkv), scale*dScore, keys[i])
			addScaled(dKeys[i], scale*dScore, a.of(q, x.qkv))
		}
	}
	return grad
}
