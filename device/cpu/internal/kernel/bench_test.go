package kernel

import (
	"testing"

	"github.com/ndlora/ndl/device"
)

// BenchmarkPeak is one core's limit: the product kernel on operands in the first cache.
func BenchmarkPeak(b *testing.B) {
	const steps, panels = 128, 64
	for _, set := range Supported() {
		for _, t := range []device.Type{device.BF16, device.F32} {
			b.Run(set.Name+"/"+t.String(), func(b *testing.B) {
				ones := make([]float32, steps*max(set.Panel, 2))
				for i := range ones {
					ones[i] = 1
				}
				s := &Strip{
					A: Left{Data: Row(ones).Data, Step: Word}, B: Panels{Data: Row(ones).Data, Type: t},
					C: Row(make([]float32, panels*set.Panel)), Rows: TileRows, Cols: panels * set.Panel, Steps: steps, Scale: 1,
				}
				s.Ahead[0] = s.Endless()
				for b.Loop() {
					set.Multiply(s)
				}
				b.ReportMetric(float64(2*s.Rows*s.Cols*steps*Word/t.Size())*float64(b.N)/float64(b.Elapsed()), "GFLOP/s")
			})
		}
	}
}
