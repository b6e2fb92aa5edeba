package model

import (
	"math"

	"github.com/ndlora/ndl/device"
)

// Model is a backbone and an adapter on one device. It lives until the device is closed.
type Model struct {
	*Backbone
	Settings Settings

	layout    *layout
	precision device.Type
	angles    device.Tensor // F32 [positions, h]

	// The flat vectors, each [size/flatWidth, flatWidth]. Inference has only the first two.
	values     device.Tensor // F32
	working    device.Tensor // values in the device's precision
	grad, m, v device.Tensor // F32
	squares    device.Tensor // F32 [1, flatWidth], for the gradient's norm
}

// New makes room beside a backbone for an adapter in training. Restore gives it values.
func New(net *Backbone, s Settings) (*Model, error) { return newModel(net, s, s.SeqLen, true) }

func newModel(net *Backbone, s Settings, positions int, training bool) (*Model, error) {
	d, c := net.Device, net.Config
	m := &Model{Backbone: net, Settings: s, layout: newLayout(c, s), precision: d.Precision()}
	if _, err := device.Allocate(d, func(a *device.Arena) { m.cut(a, positions, training) }); err != nil {
		return nil, err
	}
	d.Write(m.angles, device.Raw(c.Rope.angles(positions, c.HeadDim)))
	return m, nil
}

// Sketch is a Model with no device, which takes from a what Load and New would
// allocate. It serves to measure its stages' memory, and cannot run them.
func Sketch(a *device.Arena, c Config, s Settings) *Model {
	net := &Backbone{Config: c, blocks: make([]frozenBlock, c.Layers)}
	m := &Model{Backbone: net, Settings: s, layout: newLayout(c, s), precision: s.Type()}
	a.New(m.precision, 1, c.Parameters())
	m.cut(a, s.SeqLen, true)
	return m
}

func (m *Model) cut(a *device.Arena, positions int, training bool) {
	flat := func(t device.Type) device.Tensor { return a.New(t, m.layout.size/flatWidth, flatWidth) }
	m.angles = a.New(device.F32, positions, m.Config.HeadDim)
	m.values = flat(device.F32)
	m.working = m.values
	if m.precision != device.F32 {
		m.working = flat(m.precision)
	}
	if training {
		m.grad, m.m, m.v = flat(device.F32), flat(device.F32), flat(device.F32)
		m.squares = a.New(device.F32, 1, flatWidth)
	}
}

// Vectors are the adapter's values and AdamW's moments, in the order of State.
// Call Refresh after changing them.
func (m *Model) Vectors() []device.Tensor { return []device.Tensor{m.values, m.m, m.v} }

// Refresh brings the copy of the adapter that the passes read up to date.
func (m *Model) Refresh() {
	if m.precision != device.F32 {
		m.Device.Copy(m.working, m.values)
	}
}

// Gradient is the flat gradient, which the backward passes add to.
func (m *Model) Gradient() device.Tensor { return m.grad }

// GradientOf is a stretch of it.
func (m *Model) GradientOf(s Stretch) device.Tensor {
	return m.grad.Slice(s.First/flatWidth, s.Len/flatWidth)
}

// AddSquares adds the squared length of a stretch of the gradient to sum, F32 [1, 1], and does not wait.
func (m *Model) AddSquares(sum, stretch device.Tensor) {
	m.square(stretch)
	m.Device.SumRows(sum, m.squares.Reshape(flatWidth, 1), device.Tensor{})
}

func (m *Model) square(stretch device.Tensor) {
	m.Device.Zero(m.squares)
	m.Device.SumRows(m.squares, stretch, stretch)
}

// GradientNorm waits for the device and returns the gradient's length.
func (m *Model) GradientNorm() (float64, error) {
	m.square(m.grad)
	squares, err := device.Floats(m.Device, m.squares)
	total := 0.0
	for _, s := range squares {
		total += float64(s)
	}
	return math.Sqrt(total), err
}

// Update clips the gradient, whose length is norm, and takes AdamW's step-th step.
func (m *Model) Update(step int, norm float64) {
	const beta1, beta2 = 0.9, 0.95
	s := m.Settings
	u := device.Update{
		Rate:      float32(s.LearningRate(step)),
		GradScale: float32(min(1, s.Clip/(norm+1e-6))),
		Beta1:     beta1, Beta2: beta2, Epsilon: 1e-8,
		Debias1: float32(1 - math.Pow(beta1, float64(step))),
		Debias2: float32(1 - math.Pow(beta2, float64(step))),
	}
	update := func(first, n int, decay float64) {
		u.Decay = float32(decay)
		m.Device.AdamW(m.values.Slice(first, n), m.m.Slice(first, n), m.v.Slice(first, n), m.grad.Slice(first, n), u)
	}
	weights := m.layout.decayed / flatWidth
	update(0, weights, s.WeightDecay)
	update(weights, m.values.Rows-weights, 0)
	m.Refresh()
}
