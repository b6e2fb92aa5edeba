package eval

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

const testStreams, testHidden = 3, 8

// madeUpStates gives rows whose streams are more alike the longer the row is, and which have one huge feature.
func madeUpStates(rows, longest int) [][]float32 {
	random := rand.New(rand.NewPCG(1, 1))
	states := make([][]float32, rows)
	for row := range states {
		n := 1 + random.IntN(longest)
		for range n {
			var shared [testHidden]float64
			for i := range shared {
				shared[i] = 2 * random.NormFloat64() * float64(n) / float64(longest)
			}
			shared[0] += 3000
			for i := range testStreams * testHidden {
				states[row] = append(states[row], float32(shared[i%testHidden]+random.NormFloat64()))
			}
		}
	}
	return states
}

// plainD is equation 1 with all tokens in memory.
func plainD(states []float32) float64 {
	const width = testStreams * testHidden
	n, z := len(states)/width, make([]float64, len(states))
	for feature := range width {
		column := make([]float64, n)
		for i := range column {
			column[i] = float64(states[i*width+feature])
		}
		mean, deviation := stat.MeanStdDev(column, nil)
		for i, x := range column {
			z[i*width+feature] = (x - mean) / (deviation + 1e-8)
		}
	}
	var squared []float64
	for token := range slices.Chunk(z, width) {
		streams := slices.Collect(slices.Chunk(token, testHidden))
		for i, a := range streams {
			for _, b := range streams[:i] {
				squared = append(squared, math.Pow(floats.Dot(a, b)/floats.Norm(a, 2)/floats.Norm(b, 2), 2))
			}
		}
	}
	return math.Sqrt(stat.Mean(squared, nil))
}

func TestDiversityInBoundedMemory(t *testing.T) {
	for _, c := range []struct {
		rows, longest int
		tolerance     float64 // when tokens are sampled, four of the estimate's standard errors
	}{{20, 100, 1e-8}, {300, 200, 0.01}, {10000, 5, 0.01}} {
		states, found := madeUpStates(c.rows, c.longest), []float64{}
		for _, tokensAtOnce := range []int{1, 7} {
			all := newTally(c.rows)
			for _, row := range rand.New(rand.NewPCG(uint64(tokensAtOnce), 0)).Perm(c.rows) {
				w := all.watch(row, testStreams*testHidden)
				for chunk := range slices.Chunk(states[row], tokensAtOnce*w.width) {
					w.see(chunk)
				}
				all.add(w)
			}
			if len(all.Sums.Kept) > keptTokens {
				t.Errorf("%d rows keep %d tokens", c.rows, len(all.Sums.Kept))
			}
			found = append(found, all.finish(testStreams).D)
		}
		if want := plainD(slices.Concat(states...)); math.Abs(found[0]-want) > c.tolerance || math.Abs(found[0]-found[1]) > 1e-8 {
			t.Errorf("%d rows: D is %v in two orders, want %v", c.rows, found, want)
		}
	}
}
