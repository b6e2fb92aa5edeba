package cpu_test

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
	"github.com/ndlora/ndl/device/devicetest"
	"github.com/ndlora/ndl/internal/golden"
)

var precisions = []device.Type{device.BF16, device.F32}

func TestConformance(t *testing.T) {
	cpu.CutFinely(t)
	for _, set := range kernel.Supported() {
		for _, precision := range precisions {
			t.Run(set.Name+"/"+precision.String(), func(t *testing.T) {
				t.Setenv("NDL_CPU", set.Name)
				open := func() (device.Device, error) { return cpu.Open(precision) }
				devicetest.Run(t, open)
				devicetest.RunOddWidths(t, open)
			})
		}
	}
}

func TestGolden(t *testing.T) {
	for _, precision := range precisions {
		t.Run(precision.String(), func(t *testing.T) { golden.Run(t, precision, cpu.Open) })
	}
}

func (d rig) read(t device.Tensor) []byte {
	raw := make([]byte, t.Bytes())
	if err := d.Read(raw, t); err != nil {
		d.tb.Fatal(err)
	}
	return raw
}

func TestCoresDoNotChangeBits(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, precision := range precisions {
		var want [][]byte
		for _, cores := range []int{1, 2, 7} {
			runtime.GOMAXPROCS(cores)
			d, i := open(t, precision), 0
			for _, op := range d.layer(2, 301, 4, 832, 1601) {
				op.run()
				for _, result := range op.results {
					if got := d.read(result); cores == 1 {
						want = append(want, got)
					} else if !bytes.Equal(got, want[i]) {
						t.Errorf("%s in %v differs between 1 core and %d", op.name, precision, cores)
					}
					i++
				}
			}
		}
	}
}

// A token decoded alone must get the bits that it gets in a batch.
func TestOtherRowsDoNotChangeBits(t *testing.T) {
	const rows, out, in = 200, 139, 3300
	for _, precision := range precisions {
		d := open(t, precision)
		x, w, all, one := d.tensor(rows, in), d.weight(out, in, false), d.tensor(rows, out), d.tensor(1, out)
		d.Project(all, x, w, device.Terms{})
		for _, row := range []int{0, 101, rows - 1} {
			d.Project(one, x.Slice(row, 1), w, device.Terms{})
			if !bytes.Equal(d.read(one), d.read(all.Slice(row, 1))) {
				t.Errorf("row %d in %v differs when it is alone", row, precision)
			}
		}
	}
}

// An operation may put the closures that describe it on the heap, and nothing for its tasks.
func TestAllocationsDoNotGrowWithWork(t *testing.T) {
	cpu.CutFinely(t)
	for _, op := range open(t, device.BF16).layer(2, 70, 4, 128, 200) {
		if count := testing.AllocsPerRun(2, op.run); count > 6 {
			t.Errorf("%s allocates %v times", op.name, count)
		}
	}
}

func TestProgressMovesWithinAnOperation(t *testing.T) {
	cpu.CutFinely(t)
	d := open(t, device.BF16)
	y, x, w := d.tensor(100, 256), d.tensor(100, 256), d.weight(256, 256, false)
	before := d.Progress()
	d.Project(y, x, w, device.Terms{})
	if ticks := d.Progress() - before; ticks < 10 {
		t.Errorf("a product of many blocks ticked %d times", ticks)
	}
}

func TestKernelChoice(t *testing.T) {
	t.Setenv("NDL_CPU", "Portable")
	if offer := cpu.Offer(); !strings.Contains(offer.Name, "portable") || offer.Memory <= 0 || offer.Backend != "cpu" {
		t.Errorf("the offer is %+v", offer.Info)
	}
	t.Setenv("NDL_CPU", "sse2")
	if _, err := cpu.Offer().Open(device.BF16); err == nil || !strings.Contains(err.Error(), "portable, avx2, avx512, avx512bf16") {
		t.Errorf("NDL_CPU=sse2 gave %v", err)
	}
}

func TestBadArgumentsFailTheDevice(t *testing.T) {
	ids := func(d rig, id int32) device.Tensor {
		tensor := d.typed(device.I32, 1, 1)
		d.Write(tensor, device.Raw([]int32{id}))
		return tensor
	}
	attend := func(d rig, piece device.Piece) {
		d.Attend(d.tensor(1, 8), d.typed(device.F32, 1, 1), d.tensor(1, 24), device.Attention{
			Heads: 1, KVHeads: 1, HeadDim: 8, Tokens: d.Arrange([]device.Piece{piece}), Cache: d.tensor(4, 16),
		})
	}
	for want, misuse := range map[string]func(rig){
		"needs [2, 8] and got bf16[2, 9]": func(d rig) { d.Copy(d.tensor(2, 9), d.tensor(2, 8)) },
		"needs bf16 and got fp32": func(d rig) {
			d.Project(d.tensor(1, 8), d.typed(device.F32, 1, 8), d.weight(8, 8, false), device.Terms{})
		},
		"was not frozen":           func(d rig) { d.ProjectBackward(d.tensor(1, 8), d.tensor(1, 8), device.Weight{Out: 8, In: 8}, false) },
		"needs 3 contiguous bytes": func(d rig) { d.Write(d.tensor(1, 8), make([]byte, 3)) },
		"token 8 is outside":       func(d rig) { d.Embed(d.tensor(1, 4), d.weight(8, 4, false), ids(d, 8)) },
		"token -1 is outside":      func(d rig) { d.Embed(d.tensor(1, 4), d.weight(8, 4, false), ids(d, -1)) },
		"target 8 is outside":      func(d rig) { d.CrossEntropy(d.typed(device.F32, 1, 3), d.tensor(1, 8), ids(d, 8), 1) },
		"1 slots from 4 on":        func(d rig) { attend(d, device.Piece{Len: 1, Slot: 4}) },
		"3 slots from 2 on":        func(d rig) { attend(d, device.Piece{Len: 1, Past: []device.Span{{Start: 2, Len: 3}}}) },
		"position 4 is beyond": func(d rig) {
			d.Rotate(d.tensor(1, 8), d.typed(device.F32, 4, 8), d.Arrange([]device.Piece{{Len: 1, Position: 4}}), false)
		},
		"outside the device's memory": func(d rig) {
			x := d.tensor(2, 8)
			d.Free(x.Mem)
			d.Zero(x)
		},
	} {
		d := open(t, device.BF16)
		x := d.tensor(1, 8)
		misuse(d)
		d.Copy(x, device.Tensor{}) // a later failure must not replace the first
		if err := d.Sync(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
