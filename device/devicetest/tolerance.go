package devicetest

import (
	"math"

	"github.com/ndlora/ndl/device"
)

// The references read the very values that the device does, so all error is the device's.
const (
	// storeError is the most that rounding to bfloat16, with its 8 bits, moves a value.
	// Every BF16 output is allowed it on top of the two below.
	storeError = 1.0 / 256
	// sumError covers float32 arithmetic: a rounding is 6e-8, a few thousand in any order
	// wander to about 4e-6, and a fast exponential is good to about 1e-6.
	sumError = 3e-5
	// stageError covers a BF16 device that rounds between two stages, as tensor cores need:
	// probabilities before they meet v, or a product before its bias. Each rounding has a
	// deviation near 2e-3, a result goes through up to three, and the worst of 10⁵ results
	// lies five deviations out.
	stageError = 2e-2
)

// magnitude is what an element's error is measured against. A sum that happens to
// cancel is as far off as its neighbours, so their size counts beside its own.
func magnitude(want matrix) matrix {
	overall := rms(want.data)
	m := zeros(want.rows, want.cols)
	for i := range want.rows {
		typical := max(overall, rms(want.row(i)))
		for j, v := range want.row(i) {
			m.row(i)[j] = math.Abs(v) + typical
		}
	}
	return m
}

// expectExact checks values that are moved, not computed.
func (c *trial) expectExact(name string, b *buffer, want matrix) {
	got := b.decode(b.after)
	for i, v := range want.data {
		if got.data[i] != v && !(math.IsNaN(v) && math.IsNaN(got.data[i])) {
			c.errorf("%s[%d, %d] is %v, want exactly %v", name, i/want.cols, i%want.cols, got.data[i], v)
			return
		}
	}
}

// expect checks a result that is computed in float32 and rounded once.
func (c *trial) expect(name string, b *buffer, want matrix) {
	c.expectWithin(name, b, want, magnitude(want).times(sumError))
}

// expectStaged checks a result whose intermediate values may be held in the device's precision.
func (c *trial) expectStaged(name string, b *buffer, want matrix) {
	c.expectWithin(name, b, want, magnitude(want).times(c.stagedError()))
}

func (s *suite) stagedError() float64 {
	if s.precision == device.BF16 {
		return stageError
	}
	return sumError
}

// expectWithin allows each element its slack, of either sign, and the rounding to its type.
func (c *trial) expectWithin(name string, b *buffer, want, slack matrix) {
	got := b.decode(b.after)
	first, wrong := 0, 0
	for i, v := range want.data {
		allowed := math.Abs(slack.data[i])
		if b.Type == device.BF16 {
			allowed += storeError * math.Abs(v)
		}
		if math.Abs(got.data[i]-v) <= allowed {
			continue
		}
		if wrong++; wrong == 1 {
			first = i
		}
	}
	if wrong > 0 {
		c.errorf("%s[%d, %d] is %.7g, want %.7g; %d of %d elements are wrong",
			name, first/want.cols, first%want.cols, got.data[first], want.data[first], wrong, len(want.data))
	}
}
