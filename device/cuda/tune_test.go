//go:build cuda

package cuda

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ndlora/ndl/device"
)

// emptyCache gives the test a cache of its own, and returns what lists its files.
func emptyCache(t *testing.T) func(extension string) []string {
	root := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", root)
	return func(extension string) []string {
		files, err := filepath.Glob(filepath.Join(root, "ndl", "cuda", "*"+extension))
		must(t, err)
		return files
	}
}

func TestRememberReplacesDamagedFiles(t *testing.T) {
	files, made := emptyCache(t), 0
	ask := func(wantMade int) {
		t.Helper()
		got, err := remember("key", ".x", func() ([]byte, error) {
			made++
			return []byte("value"), nil
		})
		if string(got) != "value" || err != nil || made != wantMade {
			t.Fatalf("got %q and %v after making it %d times, want %d", got, err, made, wantMade)
		}
	}
	_, err := remember("key", ".x", func() ([]byte, error) { return nil, errors.New("no luck") })
	wantError(t, err, "no luck")
	ask(1)
	ask(1)
	must(t, os.Truncate(files(".x")[0], 35))
	ask(2)
	ask(2)
	t.Setenv("XDG_CACHE_HOME", files(".x")[0]) // no folder can be made there
	ask(3)
}

func TestChoiceIsRemembered(t *testing.T) {
	emptyCache(t)
	b := newBench(t)
	x := b.tensor(device.F32, 64, 1024)
	first := b.choose("job", 3, func(way int) error {
		if way != 1 {
			return errors.New("not supported")
		}
		b.Zero(x)
		return nil
	})
	second := b.choose("job", 3, func(int) error {
		t.Error("the job was timed again")
		return nil
	})
	if first != 1 || second != 1 {
		t.Errorf("chose %d and then %d, want the only way that runs", first, second)
	}
}

func TestTimingAddsAProductOnce(t *testing.T) {
	files := emptyCache(t)
	b := newBench(t)
	const m, k, n = 2048, 16, 1024
	x, w, once, twice := b.random(m, k), b.random(k, n), b.tensor(device.F32, m, n), b.tensor(device.F32, m, n)
	b.MatMul(once, x, w, device.Product{Scale: 1, Add: true})
	b.MatMul(twice, x, w, device.Product{Scale: 2})
	b.Add(once, once)
	if !slices.Equal(b.floats(once), b.floats(twice)) || len(files(".choice")) != 1 {
		t.Errorf("the sums differ, or %v is not one choice", files(".choice"))
	}
}

func TestFusedSwiGLUAgreesOnALargeShape(t *testing.T) {
	b := newBench(t)
	const rows, width, depth = 7 * fusedBand * fusedSide, 128, 32
	x, w, down := b.random(rows, depth), b.weight(2*width, depth), b.weight(depth, width)
	mid, dMid, gateUp, dGateUp := b.random(rows, width), b.random(rows, width), b.random(rows, 2*width), b.random(rows, 2*width)
	results := func(way int) []float32 {
		for shape := range b.fusions {
			b.fusions[shape] = way
		}
		for _, output := range []device.Tensor{mid, gateUp, dGateUp} {
			b.Zero(output)
		}
		b.SwiGLU(mid, gateUp, x, w, device.Terms{})
		b.SwiGLUBackward(dGateUp, dMid, x, gateUp, down, false)
		return slices.Concat(b.floats(mid), b.floats(gateUp), b.floats(dGateUp))
	}
	b.fusions[forwardFusion(mid, gateUp, x, w).fusedShape] = 0
	b.fusions[backwardFusion(dGateUp, x, gateUp, down).fusedShape] = 0
	want := results(0)
	clear(b.fusions)
	for _, got := range [][]float32{results(0), results(1)} { // as timing chooses, then fused
		for i := range want {
			// Sums in another order may round to the neighbouring bf16, in up to four factors.
			if math.Abs(float64(got[i]-want[i])) > math.Abs(float64(want[i]))/32+1e-4 {
				t.Fatalf("element %d is %v, want %v", i, got[i], want[i])
			}
		}
	}
	if len(b.fusions) != 2 {
		t.Errorf("timed %v, want both directions", b.fusions)
	}
}

func TestTimingLoRAAddsItsGradientOnce(t *testing.T) {
	emptyCache(t)
	b := newBench(t)
	const rows, in, out, rank = 16384, 64, 64, 16
	x, dy, y, dx, u, du := b.random(rows, in), b.random(rows, out), b.random(rows, out), b.random(rows, in), b.random(rows, rank), b.random(rows, rank)
	l, targets := device.LoRA{A: b.random(rank, in), Copies: 1, Scale: 1}, []device.Target{{B: b.random(out, rank)}}
	results := func() []float32 {
		dA := b.tensor(device.F32, rank, in)
		b.Adapt(y, u, x, l, targets)
		b.AdaptBackward(dx, dA, du, dy, x, l, targets)
		return slices.Concat(b.floats(y), b.floats(dx), b.floats(dA))
	}
	if timed, later := results(), results(); !slices.Equal(timed, later) || len(b.fusions) != 2 {
		t.Errorf("the first results differ from later ones, or %v is not both directions", b.fusions)
	}
}
