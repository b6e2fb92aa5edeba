package model

import "github.com/ndlora/ndl/device"

// Head takes a share of the tokens from all streams' final states to the cross-entropy.
type Head struct {
	model      *Model
	aggregator aggregator
	targets    device.Tensor // I32 [n, 1]
	logits     device.Tensor // [slice, V]; the logits of all n tokens never exist at once
	scores     device.Tensor // F32 [n, 3]
	dy         device.Tensor // [n, d]
}

// NewHead cuts the memory for up to so many tokens.
func (m *Model) NewHead(a *device.Arena, tokens int) *Head {
	// Fewer rows than 512 starve the products; more than 2048 only take memory.
	slice := min(tokens, max(512, min(tokens/2, 2048)))
	return &Head{
		model: m, aggregator: m.cutAggregator(a, tokens),
		targets: a.New(device.I32, tokens, 1), logits: a.New(m.precision, slice, m.Config.Vocab),
		scores: a.New(device.F32, tokens, 3), dy: a.New(m.precision, tokens, m.Config.Hidden),
	}
}

// Loss scores states [n, P·d] against n targets and adds the sums to the tally. Unless scale
// is 0, it also sets dStates to the gradient of scale · Σ ce, and adds to the aggregator's.
func (h *Head) Loss(tally Tally, dStates, states device.Tensor, targets []int32, scale float32) {
	m, d, n := h.model, h.model.Device, states.Rows
	d.Write(h.targets.Slice(0, n), device.Raw(targets))
	y := h.aggregator.forward(states)
	for first := 0; first < n; first += h.logits.Rows {
		rows := min(h.logits.Rows, n-first)
		logits := h.logits.Slice(0, rows)
		d.Project(logits, y.Slice(first, rows), m.head, device.Terms{})
		d.CrossEntropy(h.scores.Slice(first, rows), logits, h.targets.Slice(first, rows), scale)
		if scale != 0 {
			d.ProjectBackward(h.dy.Slice(first, rows), logits, m.head, false)
		}
	}
	if scale != 0 {
		h.aggregator.backward(dStates, h.dy.Slice(0, n), states)
	}
	d.SumRows(tally.ce, h.scores.Slice(0, n).Columns(0, 1), device.Tensor{})
	if m.Settings.Streams > 1 {
		d.SumRows(tally.probs, h.aggregator.probs.Slice(0, n), device.Tensor{})
	}
}
