package monitor

import (
	"iter"
	"slices"

	"github.com/ndlora/ndl/coordinator"
)

// figures are a record's numbers, under their names in metrics.jsonl. As there, 0 stands
// for one that the run does not have, such as D with one stream.
var figures = []struct {
	name, help string
	of         func(*coordinator.Record) float64
}{
	{"loss", "Cross-entropy plus the weighted Barlow Twins term.", func(r *coordinator.Record) float64 { return r.Loss }},
	{"ce", "Cross-entropy, in nats a token.", func(r *coordinator.Record) float64 { return r.CE }},
	{"bt", "The Barlow Twins term, before its weight.", func(r *coordinator.Record) float64 { return r.BT }},
	{"diversity", "The index D: 0 for orthogonal streams, 1 for identical ones.", func(r *coordinator.Record) float64 { return r.Diversity }},
	{"grad_norm", "The gradient's length, before clipping.", func(r *coordinator.Record) float64 { return r.GradNorm }},
	{"lr", "The learning rate.", func(r *coordinator.Record) float64 { return r.LR }},
	{"tokens_per_s", "Data tokens a second.", func(r *coordinator.Record) float64 { return r.TokensPerSecond }},
}

// pairs gives the streams that each of a record's similarities is of.
func pairs(streams int, similarity []float64) iter.Seq2[[2]int, float64] {
	return func(yield func([2]int, float64) bool) {
		rest := similarity
		for i := range streams {
			for j := i + 1; j < streams && len(rest) > 0; j, rest = j+1, rest[1:] {
				if !yield([2]int{i, j}, rest[0]) {
					return
				}
			}
		}
	}
}

// maxPoints is about what a chart has room for.
const maxPoints = 500

// point is a step and a value.
type point [2]float64

// curves gives each figure's course. In a long run, a point is the mean of the steps up to its own.
func curves(records []coordinator.Record) map[string][]point {
	all := map[string][]point{}
	for _, figure := range figures {
		var curve []point
		for some := range slices.Chunk(records, max(1, (len(records)+maxPoints-1)/maxPoints)) {
			sum := 0.0
			for i := range some {
				sum += figure.of(&some[i])
			}
			curve = append(curve, point{float64(some[len(some)-1].Step), sum / float64(len(some))})
		}
		if slices.ContainsFunc(curve, func(p point) bool { return p[1] != 0 }) {
			all[figure.name] = curve
		}
	}
	return all
}
