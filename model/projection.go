package model

import "github.com/ndlora/ndl/device"

// projection is a frozen weight and, if it is a target, one adapter for each stream.
type projection struct {
	weight device.Weight
	bias   device.Tensor
	site   site
	lora   *lora // or nil
}

// lora adds (alpha/r) · B A dropout(x) to some of a projection's columns.
type lora struct {
	shrink  device.LoRA
	targets []device.Target
	gradA   device.Tensor
	gradB   []device.Tensor // one for each target
	whole   bool            // whether the targets cover every column
}

// projection binds a site of a layer to the adapters of some streams.
func (m *Model) projection(layer int, s site, streams Range) projection {
	frozen, l := &m.blocks[layer], m.layout.blocks[layer].loras[s]
	p := projection{weight: frozen.weights[s], bias: frozen.biases[s], site: s}
	if len(l.parts) == 0 {
		return p
	}
	all := m.Settings.copies()
	if m.Settings.SharedLoRA {
		streams = Range{0, 1}
	}
	p.lora = &lora{
		shrink: device.LoRA{
			A:       streams.of(l.a.in(m.working), all),
			Copies:  streams.Len,
			Scale:   float32(m.Settings.Alpha) / float32(m.Settings.Rank),
			Dropout: device.Dropout{Site: uint32(layer*int(sites) + int(s))},
		},
		gradA: streams.of(l.a.in(m.grad), all),
		whole: len(l.parts) == len(m.Config.fused()[s]),
	}
	for _, part := range l.parts {
		p.lora.targets = append(p.lora.targets, device.Target{B: streams.of(part.b.in(m.working), all), Column: part.column})
		p.lora.gradB = append(p.lora.gradB, streams.of(part.b.in(m.grad), all))
	}
	return p
}

// forward is y = x Wᵀ + bias + LoRA + residual.
func (p *projection) forward(d *pass, a *acts, y, x, residual device.Tensor) {
	d.Project(y, x, p.weight, p.terms(d, a, y, x, residual))
}

// backward sets dx, unless it is absent, and adds to the adapters' gradients.
func (p *projection) backward(d *pass, a *acts, g *grads, dx, dy, x device.Tensor) {
	added := p.termsBackward(d, a, g, dx, dy, x)
	if !dx.Absent() {
		d.ProjectBackward(dx, dy, p.weight, added)
	}
}

// terms leaves LoRA's update in y, for the frozen product to add to.
func (p *projection) terms(d *pass, a *acts, y, x, residual device.Tensor) device.Terms {
	if l := p.lora; l != nil {
		if !l.whole {
			d.Zero(y)
		}
		d.Adapt(y, a.u[p.site], x, d.dropping(l.shrink), l.targets)
	}
	return device.Terms{Bias: p.bias, Residual: residual, Add: p.lora != nil}
}

// termsBackward leaves LoRA's share of the gradient in dx, and reports whether there is one.
func (p *projection) termsBackward(d *pass, a *acts, g *grads, dx, dy, x device.Tensor) bool {
	l := p.lora
	if l == nil {
		return false
	}
	u, copies := a.u[p.site], l.shrink.Copies
	for i, t := range l.targets {
		d.MatMul(l.gradB[i], t.Output(dy, copies), t.Input(u, i), device.Product{Scale: 1, TransA: true, Add: true, Batch: copies})
	}
	d.AdaptBackward(dx, l.gradA, g.u.Reshape(u.Rows, u.Cols), dy, x, d.dropping(l.shrink), l.targets)
	return true
}

// shrink computes and keeps u = (alpha/r) · A dropout(x).
func (p *projection) shrink(d *pass, a *acts, x device.Tensor) {
	d.Shrink(a.u[p.site], x, d.dropping(p.lora.shrink))
}
