//go:build cuda

package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/standin"
)

func TestReplaysRunNoGo(t *testing.T) {
	for setting, want := range map[string]int{"": 2, "0": 6} {
		t.Run("NDL_CUDA_GRAPHS="+setting, func(t *testing.T) {
			t.Setenv("NDL_CUDA_GRAPHS", setting)
			b := newBench(t)
			x, one, calls := b.tensor(device.F32, 1, 1), b.tensor(device.F32, 1, 1), 0
			b.Write(one, device.Raw([]float32{1}))
			for i := range 6 {
				b.Repeat("add", b.Arrange([]device.Piece{{Len: 1 + i}, {Len: 9 - i}}), func() {
					calls++
					b.Add(x, one)
				})
			}
			if got := b.floats(x); calls != want || got[0] != 6 {
				t.Errorf("%d calls made %v, want %d and 6", calls, got, want)
			}
		})
	}
}

func TestGraphsGoWithTheMemoryThatTheyHold(t *testing.T) {
	b := newBench(t)
	tokens := b.Arrange([]device.Piece{{Len: 1}})
	for range 2 {
		x := b.tensor(device.F32, 1, 1)
		for range 3 {
			b.Write(x, device.Raw([]float32{2}))
			b.Repeat("double", tokens, func() { b.Add(x, x) })
		}
		if got := b.floats(x); !slices.Equal(got, []float32{4}) {
			t.Errorf("got %v, want 4", got)
		}
		b.Free(x.Mem)
	}
}

func TestAReplayStillChecksItsTokens(t *testing.T) {
	b := newBench(t)
	x, angles := b.random(2, 16), b.tensor(device.F32, 4, 16)
	for position := range 4 {
		must(t, b.Sync())
		tokens := b.Arrange([]device.Piece{{Len: 2, Position: position}})
		b.Repeat("rotate", tokens, func() { b.Rotate(x, angles, tokens, false) })
	}
	wantError(t, b.Sync(), "position 4")
}

func TestAFailedCaptureNamesTheWayRound(t *testing.T) {
	b := newBench(t)
	tokens := b.Arrange([]device.Piece{{Len: 1}})
	for range 2 {
		b.Repeat("wait", tokens, func() { b.Sync() })
	}
	wantError(t, b.Sync(), "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "NDL_CUDA_GRAPHS=0")
}

// A race spoils the context, so each runs in a process of its own.
func TestTheStandInSeesRacesBetweenLanes(t *testing.T) {
	standin.Require(t)
	races := map[string]func(b bench, x, y, z device.Tensor){
		"no Rejoin": func(b bench, x, y, z device.Tensor) {
			b.Aside(func() { b.Copy(y, x) })
			b.Copy(z, y)
		},
		"an input overwritten": func(b bench, x, y, _ device.Tensor) {
			b.Aside(func() { b.Copy(y, x) })
			b.Zero(x)
			b.Rejoin()
		},
		"no event before the work": func(b bench, x, y, z device.Tensor) {
			b.Copy(y, x)
			b.lane = &b.side
			b.Copy(z, y)
		},
		"one workspace": func(b bench, x, y, z device.Tensor) {
			b.side.workspace = b.main.workspace
			b.Aside(func() { b.MatMul(y, x, x, device.Product{Scale: 1}) })
			b.MatMul(z, x, x, device.Product{Scale: 1})
			b.Rejoin()
		},
	}
	const variable = "NDL_TEST_RACE"
	if race, ok := races[os.Getenv(variable)]; ok {
		b := newBench(t)
		x, y, z := b.random(8, 8), b.random(8, 8), b.random(8, 8)
		b.Aside(func() { b.Copy(y, x) })
		must(t, b.Sync())
		race(b, x, y, z)
		fmt.Println(b.Sync())
		return
	}
	for name := range races {
		child := exec.Command(os.Args[0], "-test.run", t.Name())
		child.Env = append(os.Environ(), variable+"="+name)
		if out, _ := child.CombinedOutput(); !strings.Contains(string(out), "race: two streams") {
			t.Errorf("%s passed unseen:\n%s", name, out)
		}
	}
}
