package cpu

import (
	"slices"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

func (w *worker) filled(n int, value float32) []float32 {
	x := w.floats(n)
	for i := range x {
		x[i] = value
	}
	return x
}

// gate is a device.Gate with its values at hand.
type gate struct {
	hiddenBias, weight, bias []float32
	streams, width           int
	smoothing                float32
}

func (d *processor) gate(g device.Gate) gate {
	streams, width := g.Weight.Rows, g.Weight.Cols
	return gate{
		hiddenBias: d.floats(g.HiddenBias, width), weight: d.floats(g.Weight, streams*width), bias: d.floats(g.Bias, streams),
		streams: streams, width: width, smoothing: g.Smoothing,
	}
}

// share is the weight of a stream that has probability p.
func (g gate) share(p float32) float32 { return (1-g.smoothing)*p + g.smoothing/float32(g.streams) }

func (d *processor) Mix(y, probs, act, hidden, states tensor, aggregator device.Gate) {
	g := d.gate(aggregator)
	n, width := y.Rows, g.width
	out, probabilities, acts := d.view(y, n, width), d.typed(probs, device.F32, n, g.streams), d.view(act, n, width)
	hiddens, all := d.view(hidden, n, width), d.view(states, n, g.streams*width)
	d.each(n, g.streams*width, func(w *worker, lo, hi int) {
		x, sum, ones := w.floats(width), w.floats(width), w.filled(width, 1)
		for r := lo; r < hi; r++ {
			w.add(w.load(x, hiddens, r), g.hiddenBias, 1)
			w.Gate(kernel.Row(x), kernel.Row(x), kernel.Row(ones), 1, width)
			w.store(acts, r, x)
			p := probabilities.From(r, 0).Floats(g.streams)
			for i := range p {
				p[i] = w.Dot(x, g.weight[i*width:]) + g.bias[i]
			}
			w.scale(p, p, 1/w.Exp(kernel.Row(p), p, 1, -w.Max(p)))
			clear(sum)
			for i := range p {
				w.add(sum, w.load(x, all.From(0, i*width), r), g.share(p[i]))
			}
			w.store(out, r, sum)
		}
	})
}

func (d *processor) MixBackward(dStates, dHidden, dScores, dy, probs, hidden, states tensor, aggregator device.Gate) {
	g := d.gate(aggregator)
	n, width := dy.Rows, g.width
	toStates, toHidden, toScores := d.view(dStates, n, g.streams*width), d.view(dHidden, n, width), d.view(dScores, n, g.streams)
	grads, probabilities := d.view(dy, n, width), d.typed(probs, device.F32, n, g.streams)
	hiddens, all := d.view(hidden, n, width), d.view(states, n, g.streams*width)
	d.each(n, g.streams*width, func(w *worker, lo, hi int) {
		x, grad, dAct, ones, dp := w.floats(width), w.floats(width), w.floats(width), w.filled(width, 1), w.floats(g.streams)
		for r := lo; r < hi; r++ {
			w.load(grad, grads, r)
			p := probabilities.From(r, 0).Floats(g.streams)
			for i := range p {
				dp[i] = (1 - g.smoothing) * w.Dot(grad, w.load(x, all.From(0, i*width), r))
				w.scale(x, grad, g.share(p[i]))
				w.store(toStates.From(0, i*width), r, x)
			}
			mean := w.Dot(p, dp)
			clear(dAct)
			for i := range p {
				dScore := p[i] * (dp[i] - mean)
				toScores.Set(r, i, dScore)
				w.add(dAct, g.weight[i*width:], dScore)
			}
			w.add(w.load(x, hiddens, r), g.hiddenBias, 1)
			w.GateBackward(kernel.Row(grad), kernel.Row(dAct), kernel.Row(x), kernel.Row(ones), 1, width)
			w.store(toHidden, r, grad)
		}
	})
}

func (d *processor) CrossEntropy(scores, logits, targets tensor, scale float32) {
	n, vocabulary := logits.Rows, logits.Cols
	out, rows, wanted := d.typed(scores, device.F32, n, 3), d.view(logits, n, vocabulary), d.typed(targets, device.I32, n, 1)
	for r := 0; r < n && d.err == nil; r++ {
		if target := wanted.Int(r); target >= vocabulary {
			d.failf("target %d is outside the vocabulary of %d", target, vocabulary)
		}
	}
	d.each(n, vocabulary, func(w *worker, lo, hi int) {
		x := w.floats(vocabulary)
		for r := lo; r < hi; r++ {
			best, top, sum := w.exponentiate(x, rows.From(r, 0))
			target, loss := wanted.Int(r), float32(0)
			if target >= 0 {
				loss = top - rows.At(r, target) + log(sum)
			}
			copy(out.From(r, 0).Floats(3), []float32{loss, float32(best), -log(sum)})
			switch {
			case scale == 0:
			case target < 0:
				zero(rows.From(r, 0), 1, vocabulary)
			default:
				x[target] -= sum
				w.scale(x, x, scale/sum)
				w.store(rows, r, x)
			}
		}
	})
}

// exponentiate sets x = exp(logits − top), where top is the largest logit and best its first place.
// It goes by spans: only one is searched for best, and short sums lose less to rounding.
func (w *worker) exponentiate(x []float32, logits view) (best int, top, sum float32) {
	const span = 1024
	for i := 0; i < len(x); i += span {
		if m := w.Max(w.load(x[i:min(i+span, len(x))], logits.From(0, i), 0)); i == 0 || m > top {
			best, top = i, m
		}
	}
	best += max(0, slices.Index(x[best:], top))
	var total float64
	for part := range slices.Chunk(x, span) {
		total += float64(w.Exp(kernel.Row(part), part, 1, -top))
	}
	return best, top, float32(total)
}
