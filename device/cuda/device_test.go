//go:build cuda

package cuda

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/standin"
)

// bench is an open device with ways to make tensors on it.
type bench struct {
	*Device
	t   *testing.T
	rng *rand.Rand
}

func newBench(t *testing.T) bench {
	t.Helper()
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	d, err := open(firstGPU(t).Info, device.BF16)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return bench{d, t, rand.New(rand.NewPCG(1, 2))}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

func (b bench) tensor(element device.Type, rows, cols int) (t device.Tensor) {
	_, err := device.Allocate(b, func(a *device.Arena) { t = a.New(element, rows, cols) })
	must(b.t, err)
	b.Zero(t)
	return t
}

func (b bench) random(rows, cols int) device.Tensor {
	t, values := b.tensor(device.BF16, rows, cols), make([]float32, rows*cols)
	for i := range values {
		values[i] = b.rng.Float32() - 0.5
	}
	b.Write(t, device.Encode(device.BF16, values))
	return t
}

func (b bench) weight(out, in int) device.Weight {
	return device.Weight{Mem: b.random(out, in).Mem, Out: out, In: in}
}

func (b bench) floats(t device.Tensor) []float32 {
	values, err := device.Floats(b, t)
	must(b.t, err)
	return values
}

// faults puts this process under a switch.
func faults(t *testing.T) standin.Switch {
	standin.Require(t)
	s := standin.NewSwitch(t)
	t.Setenv(standin.FaultsVariable, string(s))
	return s
}

func TestOpenNamesTheFix(t *testing.T) {
	_, err := firstGPU(t).Open(device.F32)
	wantError(t, err, "GPU 0", "--precision bf16")
	wantError(t, supported(75, 13, 13), "sm_75", "--cpu")
	wantError(t, supported(90, 12, 13), "update the driver", "CUDA 12 toolkit")
	must(t, supported(80, 13, 12))
}

func TestShapesThatKernelsCannotTake(t *testing.T) {
	attend := func(b bench, headDim int, cache device.Tensor, piece device.Piece) {
		b.Attend(b.random(piece.Len, headDim), b.tensor(device.F32, piece.Len, 1), b.random(piece.Len, 3*headDim),
			device.Attention{Heads: 1, KVHeads: 1, HeadDim: headDim, Cache: cache, Tokens: b.Arrange([]device.Piece{piece})})
	}
	ids := func(b bench, id int32) device.Tensor {
		t := b.tensor(device.I32, 1, 1)
		b.Write(t, device.Raw([]int32{id}))
		return t
	}
	for want, try := range map[string]func(bench){
		"head_dim is 20":  func(b bench) { attend(b, 20, device.Tensor{}, device.Piece{Len: 2}) },
		"head_dim is 256": func(b bench) { attend(b, 256, device.Tensor{}, device.Piece{Len: 2}) },
		"no cache":        func(b bench) { attend(b, 16, device.Tensor{}, device.Piece{Len: 1, Past: []device.Span{{Len: 1}}}) },
		"slot 4":          func(b bench) { attend(b, 16, b.random(4, 32), device.Piece{Len: 2, Slot: 3}) },
		"position 4": func(b bench) {
			b.Rotate(b.random(2, 16), b.tensor(device.F32, 4, 16), b.Arrange([]device.Piece{{Len: 2, Position: 3}}), false)
		},
		"multiples of 8": func(b bench) {
			b.Shrink(b.random(1, 2), b.random(1, 12), device.LoRA{A: b.random(2, 12), Copies: 1, Dropout: device.Dropout{Rate: 0.1, Keys: ids(b, 0)}})
		},
		"outside the vocabulary": func(b bench) { b.Embed(b.random(1, 8), b.weight(5, 8), ids(b, 5)) },
		"the vocabulary":         func(b bench) { b.CrossEntropy(b.tensor(device.F32, 1, 3), b.random(1, 8), ids(b, 8), 1) },
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			try(b)
			err := b.Sync()
			wantError(t, err, "GPU 0", want)
			if errors.Is(err, ErrSticky) {
				t.Errorf("%v is taken for sticky", err)
			}
		})
	}
}

func TestRunningOutOfMemoryLeavesTheDeviceUsable(t *testing.T) {
	b := newBench(t)
	_, err := b.Alloc(1 << 42)
	wantError(t, err, "4.0 TiB", "are free", "micro_batch")
	if got := b.floats(b.tensor(device.F32, 1, 1)); got[0] != 0 {
		t.Errorf("read %v, want 0", got)
	}
}

func TestCopiesGoRoundTheRing(t *testing.T) {
	b := newBench(t)
	want := make([]byte, (ringParts+1)*partBytes+1000)
	rand.NewChaCha8([32]byte{}).Read(want)
	all := b.tensor(device.I32, len(want)/4, 1)
	for row := 0; row < all.Rows; {
		n := min(1+b.rng.IntN(1<<b.rng.IntN(22)), all.Rows-row)
		b.Write(all.Slice(row, n), want[4*row:][:4*n])
		row += n
	}
	got := make([]byte, len(want))
	must(t, b.Read(got, all))
	if !bytes.Equal(got, want) {
		t.Error("what was read differs from what was written")
	}
}

func TestLaterStepsAllocateNothing(t *testing.T) {
	b := newBench(t)
	const tokens, size = 96, 16
	qkv, dQKV, out, lse := b.random(tokens, 3*size), b.random(tokens, 3*size), b.random(tokens, size), b.tensor(device.F32, tokens, 1)
	step := func(length int) {
		pieces := make([]device.Piece, tokens/length)
		for i := range pieces {
			pieces[i].Len = length
		}
		a := device.Attention{Heads: 1, KVHeads: 1, HeadDim: size, Tokens: b.Arrange(pieces)}
		b.Attend(out, lse, qkv, a)
		b.AttendBackward(dQKV, device.Tensor{}, device.Tensor{}, out, out, lse, qkv, a)
		must(t, b.Sync())
	}
	step(tokens / 2)
	before := maps.Clone(b.allocations)
	step(1)
	step(tokens)
	if !maps.Equal(before, b.allocations) {
		t.Errorf("allocations went from %v to %v", before, b.allocations)
	}
}

func TestProgressMovesWithoutSync(t *testing.T) {
	b := newBench(t)
	x := b.tensor(device.F32, 1, 8)
	for range tickEvery { // loading a kernel waits, which counts as progress too
		b.Copy(x, x)
	}
	before := b.Progress()
	for range 4 * tickEvery {
		b.Copy(x, x)
	}
	must(t, b.stream.Synchronize())
	if got := b.Progress() - before; got < 4 {
		t.Errorf("Progress moved by %d, want at least 4", got)
	}
}

func TestStreamWaitsUntilTheQueueIsShort(t *testing.T) {
	b := newBench(t)
	x := b.tensor(device.F32, 1, 8)
	for range 20 * tickEvery {
		b.Copy(x, x)
	}
	b.Stream()
	if done := int(b.Progress() - b.progress.waits.Load()); b.ticks-done >= len(b.ticked) {
		t.Errorf("%d ticks of %d are done", done, b.ticks)
	}
}

func TestColumnSumsAreTheSameOnEveryGPU(t *testing.T) {
	b := newBench(t)
	x := b.random(2000, 256)
	sum := func(processors int) []float32 {
		b.processors = processors
		total := b.tensor(device.F32, 1, x.Cols)
		b.SumRows(total, x, x)
		return b.floats(total)
	}
	if !slices.Equal(sum(3), sum(132)) {
		t.Error("the bits depend on the number of processors")
	}
}

func TestProgressStopsWhileTheGPUHangs(t *testing.T) {
	s := faults(t)
	b := newBench(t)
	x := b.tensor(device.F32, 1, 8)
	work := func() {
		for range 2 * tickEvery {
			b.Write(x, make([]byte, x.Bytes()))
			b.Add(x, x)
		}
	}
	work()
	must(t, b.Sync())
	s.Inject(t, standin.Hang)
	before := b.Progress()
	work() // returns, since nothing in it waits for the stream
	during := make(chan uint64, 1)
	time.AfterFunc(100*time.Millisecond, func() {
		during <- b.Progress()
		s.Inject(t, standin.None)
	})
	must(t, b.Sync())
	if got := <-during; got != before || b.Progress() == before {
		t.Errorf("Progress was %d before the hang, %d during it and %d after", before, got, b.Progress())
	}
}

func TestStickyFailureOutranksAnEarlierOne(t *testing.T) {
	d := &Device{}
	d.fail("first", errors.New("a bad shape"))
	d.fail("second", errors.New("another"))
	d.fail("third", check(700))
	wantError(t, d.err, "a bad shape", "CUDA_ERROR_ILLEGAL_ADDRESS")
	if !errors.Is(d.err, ErrSticky) || strings.Contains(d.err.Error(), "another") {
		t.Errorf("the device holds %v", d.err)
	}
}

func TestRead(t *testing.T) {
	r, err := Read(0)
	must(t, err)
	if r.Failing != "" || r.MemoryTotal < firstGPU(t).Memory || r.Celsius == 0 {
		t.Errorf("a healthy GPU reads %+v", r)
	}
	_, err = Read(1000)
	wantError(t, err, "GPU 1000")
}

func TestReadFindsFailingGPUs(t *testing.T) {
	s := faults(t)
	for fault, want := range map[standin.Fault]string{standin.ECC: "ECC", standin.Remap: "remap", standin.Lost: "no longer answers"} {
		s.Inject(t, fault)
		if r, err := Read(0); err != nil || !strings.Contains(r.Failing, want) {
			t.Errorf("%s: got %+v and %v, want it failing with %q", fault, r, err, want)
		}
	}
}

func TestProfileCountsEveryOperation(t *testing.T) {
	t.Setenv("NDL_CUDA_PROFILE", "1")
	b := newBench(t)
	x, y := b.random(8, 16), b.random(8, 8)
	b.MatMul(y, x, x, device.Product{Scale: 1, TransB: true})
	for range maxPending + 1 {
		b.Zero(y)
	}
	must(t, b.Sync())
	var table strings.Builder
	b.profile.print(&table, b.info)
	b.profile = nil
	for _, row := range []string{` 4099 +\S+ +zero\n`, ` 1 +\S+ +product 1 x \[8, 16\] \[16, 8\]\n`} {
		if !regexp.MustCompile(row).MatchString(table.String()) {
			t.Errorf("no row matches %q in\n%s", row, &table)
		}
	}
}
