package serve

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func randomLogits(random *rand.Rand, n int, spread float64) []float32 {
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(spread * random.NormFloat64())
	}
	return logits
}

// distribution is the definition that draw must follow, by sorting.
func distribution(s Sampling, logits []float32) []float64 {
	probs, order := make([]float64, len(logits)), make([]int, len(logits))
	for id, logit := range logits {
		probs[id], order[id] = math.Exp(float64(logit-slices.Max(logits))/s.Temperature), id
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(probs[b], probs[a]) })
	keep := func(n int) {
		total := 0.0
		for _, id := range order[:n] {
			total += probs[id]
		}
		for rank, id := range order {
			if probs[id] /= total; rank >= n {
				probs[id] = 0
			}
		}
	}
	keep(min(cmp.Or(s.TopK, len(order)), len(order)))
	n := 1
	for sum := probs[order[0]]; n < len(order) && sum < s.TopP && probs[order[n]] >= s.MinP*probs[order[0]]; n++ {
		sum += probs[order[n]]
	}
	keep(n)
	return probs
}

func TestDrawsFollowTheDistribution(t *testing.T) {
	const draws = 4000
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(values ...float64) float64 { return values[random.IntN(len(values))] }
	for range 60 {
		s := Sampling{
			RepetitionPenalty: 1, Temperature: pick(0.05, 0.7, 1, 2), Seed: random.Int64(),
			TopK: int(pick(0, 0, 1, 7, 99)), TopP: pick(1, 1, 0, 0.5, 0.95), MinP: pick(0, 0, 0.2),
		}
		logits := randomLogits(random, 40, pick(0.01, 2, 30))
		counts, sample := make([]float64, len(logits)), s.newSampler(nil, 0)
		for range draws {
			counts[sample(slices.Clone(logits))]++
		}
		for id, p := range distribution(s, logits) {
			if p == 0 && counts[id] > 0 || math.Abs(counts[id]-draws*p) > 5*math.Sqrt(draws*p*(1-p))+2 {
				t.Errorf("%+v: token %d came %v times, want %.1f", s, id, counts[id], draws*p)
			}
		}
	}
}

func TestPenalties(t *testing.T) {
	for _, c := range []struct {
		Sampling
		want []int32
	}{
		{Sampling{RepetitionPenalty: 1, Bias: map[int32]float32{0: -100}}, []int32{1, 1, 1, 1}},
		{Sampling{RepetitionPenalty: 1, PresencePenalty: 1.5}, []int32{0, 1, 0, 0}},
		{Sampling{RepetitionPenalty: 1, FrequencyPenalty: 1.5}, []int32{0, 1, 0, 2}},
		{Sampling{RepetitionPenalty: 4}, []int32{1, 2, 0, 0}}, // the prompt holds token 0
	} {
		sample := c.newSampler([]int32{0}, 0)
		var got []int32
		for range c.want {
			got = append(got, sample([]float32{3, 2, 1}))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestExp2(t *testing.T) {
	for x := float32(0); x > -125; x -= 0.0137 {
		if got, want := float64(exp2(x)), math.Exp2(float64(x)); math.Abs(got-want) > 1e-6*want || got > 1 {
			t.Fatalf("2^%v is %v, want %v", x, got, want)
		}
	}
}

func BenchmarkSample(b *testing.B) {
	logits := randomLogits(rand.New(rand.NewPCG(1, 1)), 151936, 3)
	scratch := make([]float32, len(logits))
	for name, s := range map[string]Sampling{
		"plain":       {RepetitionPenalty: 1, Temperature: 1, TopP: 1},
		"top-p":       {RepetitionPenalty: 1, Temperature: 1, TopP: 0.9},
		"top-k-top-p": {RepetitionPenalty: 1, Temperature: 1, TopP: 0.9, TopK: 50},
	} {
		b.Run(name, func(b *testing.B) {
			sample := s.newSampler(nil, 0)
			for b.Loop() {
				copy(scratch, logits)
				sample(scratch)
			}
		})
	}
}
