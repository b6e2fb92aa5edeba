package serve

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Sampling says how a token is drawn. The steps apply in the order of the fields, as in transformers.
type Sampling struct {
	Bias              map[int32]float32 // added to logits
	RepetitionPenalty float64           // shrinks the logits of all tokens seen so far, the prompt's too
	PresencePenalty   float64           // taken off once for a token that the reply holds
	FrequencyPenalty  float64           // taken off for each time that the reply holds it
	Temperature       float64           // 0 takes the likeliest token
	TopK              int               // keep so many tokens, or all if it is 0 or -1
	TopP              float64           // keep the fewest tokens that have this share of the probability
	MinP              float64           // keep the tokens that have this share of the likeliest one's
	Seed              int64
}

// DefaultSampling draws from the model's own distribution, with a fresh seed.
func DefaultSampling() Sampling {
	return Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 1, Seed: rand.Int64()}
}

func (s Sampling) check(vocab int) error {
	for _, p := range []struct {
		name             string
		value, low, high float64
	}{
		{"repetition_penalty", s.RepetitionPenalty, 0.01, 10},
		{"presence_penalty", s.PresencePenalty, -2, 2}, {"frequency_penalty", s.FrequencyPenalty, -2, 2},
		{"temperature", s.Temperature, 0, 2}, {"top_k", float64(s.TopK), -1, math.MaxInt32},
		{"top_p", s.TopP, 0, 1}, {"min_p", s.MinP, 0, 1},
	} {
		if err := within(p.name, p.value, p.low, p.high); err != nil {
			return err
		}
	}
	for id, bias := range s.Bias {
		if id < 0 || int(id) >= vocab || bias < -100 || bias > 100 {
			return invalid("logit_bias", "logit_bias gives token %d %v: use ids from 0 to %d and values from -100 to 100", id, bias, vocab-1)
		}
	}
	return nil
}

func within[T int | float64](name string, value, low, high T) error {
	if value >= low && value <= high {
		return nil
	}
	return invalid(name, "%s is %v: use %v to %.0f", name, value, low, float64(high))
}

// sampler draws the tokens of one reply.
type sampler struct {
	Sampling
	random *rand.Rand
	seen   map[int32]int // how often the reply holds a token; 0 for those of the prompt alone
	border []float32
}

// newSampler returns nil if the likeliest token is always the answer, which the device
// finds by itself. Replies that differ in variant differ in their draws.
func (s Sampling) newSampler(prompt []int32, variant int) func(logits []float32) int32 {
	if s.Temperature == 0 && len(s.Bias) == 0 && s.RepetitionPenalty == 1 && s.PresencePenalty == 0 && s.FrequencyPenalty == 0 {
		return nil
	}
	d := &sampler{Sampling: s, random: rand.New(rand.NewPCG(uint64(s.Seed), uint64(variant))), seen: map[int32]int{}}
	if s.RepetitionPenalty != 1 {
		for _, id := range prompt {
			d.seen[id] = 0
		}
	}
	return func(logits []float32) int32 {
		id := d.draw(logits)
		d.seen[id]++
		return id
	}
}

// draw overwrites logits. It makes a few passes over them, and never sorts the vocabulary.
func (s *sampler) draw(logits []float32) int32 {
	s.penalize(logits)
	best, top := 0, logits[0]
	for id, logit := range logits {
		if logit > top {
			best, top = id, logit
		}
	}
	if s.Temperature == 0 {
		return int32(best)
	}

	weights, total := logits, 0.0
	scale := float32(math.Log2E / max(s.Temperature, 1e-30))
	for id, logit := range logits {
		weights[id] = exp2((logit - top) * scale)
		total += float64(weights[id])
	}
	var floor float32 // tokens that weigh less are out
	if s.TopK > 0 {
		floor = s.cut(weights, float64(s.TopK), true)
		total = mass(weights, floor)
	}
	if s.TopP < 1 {
		floor = max(floor, s.cut(weights, s.TopP*total, false))
	}
	if floor = max(floor, float32(s.MinP)); floor > 0 {
		total = mass(weights, floor)
	}

	left := total * s.random.Float64()
	for id, w := range weights {
		if w >= floor {
			if left -= float64(w); left < 0 {
				return int32(id)
			}
		}
	}
	return int32(best) // rounding left a crumb
}

func (s *sampler) penalize(logits []float32) {
	for id, bias := range s.Bias {
		logits[id] += bias
	}
	for id, count := range s.seen {
		logit := float64(logits[id])
		if logit > 0 {
			logit /= s.RepetitionPenalty
		} else {
			logit *= s.RepetitionPenalty
		}
		logits[id] = float32(logit - s.PresencePenalty*float64(min(count, 1)) - s.FrequencyPenalty*float64(count))
	}
}

func mass(weights []float32, floor float32) (total float64) {
	for _, w := range weights {
		if w >= floor {
			total += float64(w)
		}
	}
	return total
}

// cut returns the last weight that is needed, going from the heaviest down, for their sum
// or else their count to reach wanted. Weights from 0 to 1 rise with their bits, so a
// histogram of the leading bits finds its bin, and only that bin is sorted.
func (s *sampler) cut(weights []float32, wanted float64, count bool) float32 {
	const shift, one = 19, 0x3f800000
	worth := func(w float32) float64 {
		if count {
			return 1
		}
		return float64(w)
	}
	var bins [one>>shift + 1]float64
	for _, w := range weights {
		bins[math.Float32bits(w)>>shift] += worth(w)
	}
	bin := uint32(len(bins) - 1)
	for ; bins[bin] < wanted; bin-- {
		if wanted -= bins[bin]; bin == 1 {
			return 0
		}
	}
	s.border = s.border[:0]
	for _, w := range weights {
		if math.Float32bits(w)>>shift == bin {
			s.border = append(s.border, w)
		}
	}
	slices.Sort(s.border)
	for _, w := range slices.Backward(s.border) {
		if wanted -= worth(w); wanted <= 0 {
			return w
		}
	}
	return math.Float32frombits(bin << shift)
}

// exp2 is 2^x for x ≤ 0, within a millionth, and 0 for NaN. math.Exp2 would take most of a draw's time.
func exp2(x float32) float32 {
	if !(x > -126) {
		return 0
	}
	whole := int32(x)
	f := x - float32(whole) // in (−1, 0]
	return (1 + f*(0.69314356+f*(0.24017887+f*(0.055293925+f*(0.0092020279+f*0.00094344584))))) * math.Float32frombits(uint32(whole+127)<<23)
}
