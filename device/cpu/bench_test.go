package cpu_test

import (
	"fmt"
	"testing"

	"github.com/ndlora/ndl/device"
)

func BenchmarkTrain(b *testing.B) {
	for _, precision := range precisions {
		b.Run(precision.String(), func(b *testing.B) {
			for _, op := range open(b, precision).layer(4, 1024, 14, 4864, 151936) {
				b.Run(op.name, func(b *testing.B) {
					for b.Loop() {
						op.run()
					}
					b.ReportMetric(2*float64(op.products)*float64(b.N)/float64(b.Elapsed()), "GFLOP/s")
				})
			}
		})
	}
}

// BenchmarkDecode streams more weights than any cache holds.
func BenchmarkDecode(b *testing.B) {
	const layers, width, inner = 16, 896, 4864
	d := open(b, device.BF16)
	var gateUps, downs []device.Weight
	for range layers {
		gateUps, downs = append(gateUps, d.weight(2*inner, width, true)), append(downs, d.weight(width, inner, false))
	}
	for _, rows := range []int{1, 4, 8, 16, 64} {
		b.Run(fmt.Sprint(rows, "rows"), func(b *testing.B) {
			x, y, mid, gateUp := d.tensor(rows, width), d.tensor(rows, width), d.tensor(rows, inner), d.tensor(rows, 2*inner)
			b.SetBytes(int64(layers * 3 * width * inner * device.BF16.Size()))
			for b.Loop() {
				for i := range layers {
					d.SwiGLU(mid, gateUp, x, gateUps[i], device.Terms{})
					d.Project(y, mid, downs[i], device.Terms{Residual: x})
				}
			}
		})
	}
}

// BenchmarkAttendCached has short pieces look back over one shared past.
func BenchmarkAttendCached(b *testing.B) {
	const heads, kvHeads, size, past = 14, 2, 64, 1000
	d := open(b, device.BF16)
	for _, shape := range []struct{ pieces, tokens int }{{1, 1}, {16, 1}, {16, 8}} {
		b.Run(fmt.Sprintf("%dx%d", shape.pieces, shape.tokens), func(b *testing.B) {
			var pieces []device.Piece
			for i := range shape.pieces {
				pieces = append(pieces, device.Piece{Len: shape.tokens, Position: past, Past: []device.Span{{Len: past}}, Slot: past + i*shape.tokens})
			}
			n := shape.pieces * shape.tokens
			out, lse, qkv := d.tensor(n, heads*size), d.typed(device.F32, n, heads), d.tensor(n, (heads+2*kvHeads)*size)
			attention := device.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: size, Tokens: d.Arrange(pieces), Cache: d.tensor(past+n, 2*kvHeads*size)}
			for b.Loop() {
				d.Attend(out, lse, qkv, attention)
			}
		})
	}
}

func BenchmarkFreeze(b *testing.B) {
	const count, out, in = 24, 9728, 896
	raw := noise(device.BF16, out*in)
	b.SetBytes(int64(count * len(raw)))
	for b.Loop() {
		d := open(b, device.BF16)
		for range count {
			if _, err := d.Freeze(raw, out, in, true); err != nil {
				b.Fatal(err)
			}
		}
		d.Close()
	}
}

// BenchmarkDispatch is about the smallest operation that the cores share.
func BenchmarkDispatch(b *testing.B) {
	d := open(b, device.BF16)
	x := d.tensor(16, 4096)
	for b.Loop() {
		d.Zero(x)
	}
}
