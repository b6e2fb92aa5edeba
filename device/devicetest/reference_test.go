package devicetest

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/ndlora/ndl/device"
)

func drawer() func(rows, cols int) matrix {
	rng := rand.New(rand.NewPCG(3, 4))
	return func(rows, cols int) matrix { return normal(rng, rows, cols, 1) }
}

// checkGradient compares grad with central differences of Σ dy ⊙ forward() in x.
// With a step of 1e-5, truncation and float64 rounding each leave about 1e-10.
func checkGradient(t *testing.T, name string, grad, x, dy matrix, forward func() matrix) {
	t.Helper()
	const step = 1e-5
	for i, v := range x.data {
		x.data[i] = v + step
		above := dot(dy.data, forward().data)
		x.data[i] = v - step
		below := dot(dy.data, forward().data)
		x.data[i] = v
		if want := (above - below) / (2 * step); !(math.Abs(grad.data[i]-want) < 1e-7) {
			t.Fatalf("%s[%d] is %v, but finite differences give %v", name, i, grad.data[i], want)
		}
	}
}

func TestRMSNormGradient(t *testing.T) {
	draw := drawer()
	x, gain, dy := draw(3, 8), draw(1, 4), draw(3, 8)
	checkGradient(t, "dx", rmsNormBackward(dy, x, gain, 0.1), x, dy, func() matrix { return rmsNorm(x, gain, 0.1) })
}

func TestSwiGLUGradient(t *testing.T) {
	draw := drawer()
	gateUp, down, dy := draw(3, 8), draw(5, 4), draw(3, 5)
	checkGradient(t, "dGateUp", swiGLUBackward(product(dy, down), gateUp), gateUp, dy, func() matrix {
		return productT(swiGLU(gateUp), down)
	})
}

func TestShrinkGradient(t *testing.T) {
	draw := drawer()
	x, a, du := draw(4, 5), draw(6, 5), draw(4, 3)
	mask := dropoutMask(device.Dropout{Rate: 0.3}, draw(4, 1).times(1e6), 4, 5)
	forward := func() matrix { return shrink(x, a, mask, 2, 1.5) }
	dx, dA := shrinkBackward(du, x, a, mask, 2, 1.5)
	checkGradient(t, "dx", dx, x, du, forward)
	checkGradient(t, "dA", dA, a, du, forward)
}

func TestRotateGradient(t *testing.T) {
	draw := drawer()
	x, angles, dy, pieces := draw(6, 8), draw(3, 4), draw(6, 8), documents(2, 1)
	checkGradient(t, "dx", rotate(dy, angles, pieces, true), x, dy, func() matrix { return rotate(x, angles, pieces, false) })
}

func TestAttentionGradient(t *testing.T) {
	draw := drawer()
	a := attention{streams: 2, heads: 4, kvHeads: 2, size: 2, prefix: 2, pieces: documents(3, 1, 2)}
	x, dOut := operands{qkv: draw(12, 16), prefixK: draw(8, 2), prefixV: draw(8, 2)}, draw(12, 8)
	forward := func() matrix { return a.forward(x) }
	grad := a.backward(dOut, x)
	checkGradient(t, "dQKV", grad.qkv, x.qkv, dOut, forward)
	checkGradient(t, "dPrefixK", grad.prefixK, x.prefixK, dOut, forward)
	checkGradient(t, "dPrefixV", grad.prefixV, x.prefixV, dOut, forward)
}

func TestMixGradient(t *testing.T) {
	draw := drawer()
	g := gate{draw(1, 4), draw(3, 4), draw(1, 3), 0.1}
	hidden, states, dy := draw(5, 4), draw(5, 12), draw(5, 4)
	forward := func() matrix {
		y, _, _ := g.mix(hidden, states)
		return y
	}
	_, probs, _ := g.mix(hidden, states)
	dStates, dHidden, dScores := g.mixBackward(dy, probs, hidden, states)
	checkGradient(t, "dStates", dStates, states, dy, forward)
	checkGradient(t, "dHidden", dHidden, hidden, dy, forward)
	checkGradient(t, "dScores", sumRows(dScores), g.bias, dy, forward)
}

func TestCrossEntropyGradient(t *testing.T) {
	logits, targets := drawer()(3, 5), matrix{3, 1, []float64{4, -1, 0}}
	_, grad := crossEntropy(logits, targets)
	losses := matrix{3, 3, []float64{1, 0, 0, 1, 0, 0, 1, 0, 0}}
	checkGradient(t, "logits", grad, logits, losses, func() matrix {
		scores, _ := crossEntropy(logits, targets)
		return scores
	})
}

func TestWhitenGradient(t *testing.T) {
	draw := drawer()
	x, uncentred := draw(6, 3), draw(6, 3)
	dz, m := momentsOf(uncentred).centre(uncentred), momentsOf(x)
	z := m.whiten(x)
	checkGradient(t, "dx", m.whitenBackward(dz, z, sumRows(dz.masked(z))), x, dz, func() matrix { return momentsOf(x).whiten(x) })
}

func TestBarlowGradient(t *testing.T) {
	c := drawer()(6, 3)
	g, _ := barlow(c, 1)
	checkGradient(t, "g", g, c, filled(2, 1, 1), func() matrix {
		_, norms := barlow(c, 1)
		return norms
	})
}
