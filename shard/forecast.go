package shard

import (
	"slices"

	"github.com/ndlora/ndl/model"
)

// traffic is the bytes that a rank sends in each collective of a micro-batch of full rows.
type traffic struct {
	gather, scatter int // each receives what the other sends
	columns         int // an all-reduce of a number for each feature of each stream
	correlations    int
}

func trafficOf(c model.Config, s model.Settings, team []Seat, place int) traffic {
	tokens, streams := s.MicroBatch*s.SeqLen, team[place].Streams.Len
	share, state := model.Share(tokens, place, len(team)).Len, c.Hidden*s.Type().Size()
	return traffic{
		gather: (tokens - share) * streams * state, scatter: share * (s.Streams - streams) * state,
		columns: allReduced(s.Streams*c.Hidden, len(team)), correlations: allReduced(s.Pairs()*c.Hidden*c.Hidden, len(team)),
	}
}

// allReduced is what a rank sends in an all-reduce that sends no more than it must.
func allReduced(floats, ranks int) int { return 2 * 4 * floats * (ranks - 1) / ranks }

// sent is what a rank sends in a step.
func sent(c model.Config, s model.Settings, l Layout, team, place int) int64 {
	t := trafficOf(c, s, l.Teams[team], place)
	perBatch := t.gather + t.scatter + 2*t.columns
	if s.Barlow() {
		perBatch += t.gather + t.scatter + 3*t.columns + t.correlations
	}
	return int64(l.Share(team).Len*perBatch + allReduced(model.FlatSize(c, s), l.Ranks()))
}

// Pace is how fast GPUs compute and send.
type Pace struct {
	Blocks, Head, Barlow float64 // seconds that one GPU alone spends on a token, forward and backward
	Link, Network        float64 // bytes that a GPU sends in a second, within its node and to others
}

// Forecast is the seconds that a layout's slowest rank takes over a step's gradient. It follows the order of
// learn and reduce: where collectives run beside work, the two take as long as the slower. A collective goes
// at the full rate of the slowest link that its group crosses, has no latency, and does not slow that work.
func Forecast(c model.Config, s model.Settings, l Layout, members []Member, p Pace) (seconds float64) {
	rate := func(seats []Seat) float64 {
		if spansNodes(seats, members) {
			return p.Network
		}
		return p.Link
	}
	worldRate, parts := rate(slices.Concat(l.Teams...)), stretches(c, s)
	for i, team := range l.Teams {
		for place := range team {
			r := timing{c, s, p, team, place}
			// now is the time of the blocks, and summed that of the gradient's all-reduces.
			layer := fork(c, s)
			now := float64(l.Share(i).Len)*(r.learn(rate(team))+r.backward(layer, 0)) - r.backward(layer, 0)
			summed := now
			for _, part := range parts {
				now, layer = now+r.backward(layer, part.Layer), part.Layer
				summed = max(summed, now) + float64(allReduced(part.Len, l.Ranks()))/worldRate
			}
			seconds = max(seconds, summed)
		}
	}
	return seconds
}

// timing gives the seconds that one rank takes over parts of a micro-batch.
type timing struct {
	config   model.Config
	settings model.Settings
	pace     Pace
	team     []Seat
	place    int
}

// forward takes half of the blocks' time: they are frozen, so both passes have the same products.
func (r timing) forward(blocks int) float64 {
	s := r.settings
	passes := blocks * r.team[r.place].Streams.Len * s.MicroBatch * s.SeqLen
	return r.pace.Blocks * float64(passes) / float64(2*r.config.Layers*s.Streams)
}

func (r timing) backward(from, to int) float64 {
	recomputed := max(min(from, r.team[r.place].Recompute)-to, 0)
	return r.forward(from - to + recomputed)
}

// learn times stages.learn, in a team that sends so many bytes a second.
func (r timing) learn(rate float64) float64 {
	s, layers, fork := r.settings, r.config.Layers, fork(r.config, r.settings)
	t := trafficOf(r.config, s, r.team, r.place)
	share := float64(model.Share(s.MicroBatch*s.SeqLen, r.place, len(r.team)).Len)
	beside := func(bytes int, work float64) float64 { return max(float64(bytes)/rate, work) }

	exchange, bt, products := max(t.gather, t.scatter), 0, share*r.pace.Barlow
	if s.Barlow() {
		bt = 1
	}
	return r.forward(fork) +
		beside(bt*(exchange+2*t.columns), r.forward(layers-fork)) +
		beside(exchange, products/3) +
		beside(bt*t.correlations, share*r.pace.Head) +
		beside(exchange, products*2/3) +
		beside(bt*(t.columns+exchange)+2*t.columns, r.backward(layers, fork))
}
