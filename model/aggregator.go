package model

import "github.com/ndlora/ndl/device"

// aggregator merges the streams, token by token:
//
//	w = (1 − smoothing) · softmax(gate(silu(hidden([h_1 … h_P])))) + smoothing/P
//	y = Σ w_i h_i
type aggregator struct {
	model            *Model
	hidden, act, y   device.Tensor // [n, d]
	probs            device.Tensor // F32 [n, P]
	dHidden, dScores device.Tensor // [n, d] and [n, P]
}

func (m *Model) cutAggregator(a *device.Arena, tokens int) aggregator {
	g := aggregator{model: m}
	if streams := m.Settings.Streams; streams > 1 {
		cut := func(cols int) device.Tensor { return a.New(m.precision, tokens, cols) }
		g.hidden, g.act, g.y = cut(m.Config.Hidden), cut(m.Config.Hidden), cut(m.Config.Hidden)
		g.probs = a.New(device.F32, tokens, streams)
		g.dHidden, g.dScores = cut(m.Config.Hidden), cut(streams)
	}
	return g
}

// forward merges states [n, P·d]. A single stream is its own result.
func (g aggregator) forward(states device.Tensor) device.Tensor {
	m, d := g.model, g.model.Device
	if m.Settings.Streams == 1 {
		return states
	}
	shorten(states.Rows, &g.hidden, &g.act, &g.y, &g.probs)
	d.MatMul(g.hidden, states, m.layout.hidden.in(m.working), device.Product{Scale: 1, TransB: true})
	d.Mix(g.y, g.probs, g.act, g.hidden, states, g.gate())
	return g.y
}

// backward sets dStates, and adds to the aggregator's gradients.
func (g aggregator) backward(dStates, dy, states device.Tensor) {
	m, d, l := g.model, g.model.Device, g.model.layout
	if m.Settings.Streams == 1 {
		d.Copy(dStates, dy)
		return
	}
	shorten(states.Rows, &g.hidden, &g.act, &g.probs, &g.dHidden, &g.dScores)
	d.MixBackward(dStates, g.dHidden, g.dScores, dy, g.probs, g.hidden, states, g.gate())
	d.MatMul(dStates, g.dHidden, l.hidden.in(m.working), device.Product{Scale: 1, Add: true})
	learn := func(weight, bias slot, dy, x device.Tensor) {
		d.MatMul(weight.in(m.grad), dy, x, device.Product{Scale: 1, TransA: true, Add: true})
		d.SumRows(bias.in(m.grad), dy, device.Tensor{})
	}
	learn(l.gate, l.gateBias, g.dScores, g.act)
	learn(l.hidden, l.hiddenBias, g.dHidden, states)
}

func (g aggregator) gate() device.Gate {
	m, l := g.model, g.model.layout
	return device.Gate{
		HiddenBias: l.hiddenBias.in(m.values), Weight: l.gate.in(m.values), Bias: l.gateBias.in(m.values),
		Smoothing: float32(m.Settings.Smoothing),
	}
}

// Smooth turns the softmax's output for one stream into the weight that the stream gets.
func (s Settings) Smooth(prob float64) float64 {
	return (1-s.Smoothing)*prob + s.Smoothing/float64(s.Streams)
}
