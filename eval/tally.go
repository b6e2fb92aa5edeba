package eval

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ndlora/ndl/device"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// keptTokens is how many tokens' states a tally holds at most.
const keptTokens = 8192

// tally gathers what D needs from the rows of a task. A token cannot be whitened until all have
// been seen, and all cannot be held. So the moments take in every token, and the cosines are
// averaged over an equal number of tokens from each row, weighted by the row's length. Which
// ones depends on the row's number alone, and so on no batching, order or interruption.
type tally struct {
	mu   sync.Mutex
	Sums sums
	Done []bool // of each row
}

// sums describe some tokens' final states. In float64, plain sums of squares lose nothing that matters.
type sums struct {
	Tokens       int
	Sum, Squares []float64 // of each of the P·d features
	Kept         []kept
}

// kept is one token's states, which stand for Weight tokens.
type kept struct {
	Weight float64
	States []float32
}

// watcher sees the states of one row.
type watcher struct {
	sums
	row, width, quota int
	random            *rand.Rand
}

func newTally(rows int) *tally { return &tally{Done: make([]bool, rows)} }

// watch starts on a row whose tokens have width features. With very many rows, some keep no token.
func (t *tally) watch(row, width int) *watcher {
	w := &watcher{row: row, width: width, random: rand.New(rand.NewPCG(uint64(row), keptTokens))}
	if rows := len(t.Done); row%((rows+keptTokens-1)/keptTokens) == 0 {
		w.quota = max(1, keptTokens/rows)
	}
	return w
}

// see takes some tokens, and keeps each with the same chance, as a reservoir does.
func (w *watcher) see(states []float32) {
	w.grow(w.width)
	for token := range slices.Chunk(states, w.width) {
		sum, squares := w.Sum[:len(token)], w.Squares[:len(token)]
		for i, x := range token {
			sum[i] += float64(x)
			squares[i] += float64(x) * float64(x)
		}
		if w.Tokens++; len(w.Kept) < w.quota {
			w.Kept = append(w.Kept, kept{States: slices.Clone(token)})
		} else if i := w.random.IntN(w.Tokens); i < w.quota {
			copy(w.Kept[i].States, token)
		}
	}
}

func (s *sums) grow(width int) {
	if s.Sum == nil {
		s.Sum, s.Squares = make([]float64, width), make([]float64, width)
	}
}

// add takes in a row that is finished.
func (t *tally) add(w *watcher) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Sums.grow(w.width)
	w.grow(w.width)
	t.Sums.Tokens, t.Done[w.row] = t.Sums.Tokens+w.Tokens, true
	floats.Add(t.Sums.Sum, w.Sum)
	floats.Add(t.Sums.Squares, w.Squares)
	for _, k := range w.Kept {
		t.Sums.Kept = append(t.Sums.Kept, kept{float64(w.Tokens) / float64(len(w.Kept)), k.States})
	}
}

// Diversity is the index D of some text: the root of the mean, over its tokens and the pairs of
// streams, of the squared cosine between whitened final states. 0 is orthogonal and 1 collapsed.
type Diversity struct {
	D      float64     `json:"diversity"`
	Pairs  [][]float64 `json:"pairs"` // the same for each two streams, [P][P]
	Tokens int         `json:"tokens"`
}

// finish computes D, and lets go of the states.
func (t *tally) finish(streams int) Diversity {
	n := float64(t.Sums.Tokens)
	mean, scale := make([]float64, len(t.Sums.Sum)), make([]float64, len(t.Sums.Sum))
	for i := range mean {
		mean[i] = t.Sums.Sum[i] / n
		deviation := math.Sqrt(max(0, t.Sums.Squares[i]-n*mean[i]*mean[i]) / max(1, n-1))
		scale[i] = 1 / (deviation + device.WhitenEpsilon)
	}
	z := mat.NewDense(streams, len(mean)/streams, nil)
	squared, dots, weight := mat.NewDense(streams, streams, nil), mat.NewSymDense(streams, nil), 0.0
	for _, k := range t.Sums.Kept {
		whitened := z.RawMatrix().Data
		for i, x := range k.States {
			whitened[i] = (float64(x) - mean[i]) * scale[i]
		}
		dots.SymOuterK(1, z)
		squared.Apply(func(i, j int, sum float64) float64 {
			if dot := dots.At(i, j); dot != 0 {
				sum += k.Weight * dot * dot / (dots.At(i, i) * dots.At(j, j))
			}
			return sum
		}, squared)
		weight += k.Weight
	}
	t.Sums.Kept = nil
	d, all := Diversity{Tokens: t.Sums.Tokens, Pairs: make([][]float64, streams)}, 0.0
	for i := range streams {
		for j, sum := range squared.RawRowView(i) {
			d.Pairs[i] = append(d.Pairs[i], math.Sqrt(sum/weight))
			all += indicator(i != j) * sum / weight
		}
	}
	d.D = math.Sqrt(all / float64(streams*(streams-1)))
	return d
}
