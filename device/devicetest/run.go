package devicetest

import (
	"runtime"
	"testing"

	"github.com/ndlora/ndl/device"
)

// Run tests every operation, each in a subtest that opens the device once. Model widths,
// and the offsets and strides of tensors that wide, are multiples of 8, as GPUs require.
func Run(t *testing.T, open func() (device.Device, error)) { runAll(t, open, 0) }

// RunOddWidths is Run with model widths that are not multiples of 8.
func RunOddWidths(t *testing.T, open func() (device.Device, error)) { runAll(t, open, 3) }

var operations = []struct {
	name string
	test func(*suite)
}{
	{"Host", testHost},
	{"Zero", testZero},
	{"Copy", testCopy},
	{"Add", testAdd},
	{"Embed", testEmbed},
	{"RMSNorm", testRMSNorm},
	{"RMSNormBackward", testRMSNormBackward},
	{"Project", testProject},
	{"ProjectBackward", testProjectBackward},
	{"SwiGLU", testSwiGLU},
	{"SwiGLUBackward", testSwiGLUBackward},
	{"MatMul", testMatMul},
	{"Shrink", testShrink},
	{"ShrinkBackward", testShrinkBackward},
	{"Adapt", testAdapt},
	{"AdaptBackward", testAdaptBackward},
	{"Rotate", testRotate},
	{"Attend", testAttend},
	{"AttendCached", testAttendCached},
	{"AttendBackward", testAttendBackward},
	{"Mix", testMix},
	{"MixBackward", testMixBackward},
	{"CrossEntropy", testCrossEntropy},
	{"SumRows", testSumRows},
	{"Spread", testSpread},
	{"Whiten", testWhiten},
	{"WhitenBackward", testWhitenBackward},
	{"Barlow", testBarlow},
	{"Cosines", testCosines},
	{"AdamW", testAdamW},
	{"Repeat", testRepeat},
	{"Aside", testAside},
}

func runAll(t *testing.T, open func() (device.Device, error), trim int) {
	for _, op := range operations {
		t.Run(op.name, func(t *testing.T) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			d, err := open()
			if err != nil {
				t.Fatalf("open the device: %v", err)
			}
			defer func() {
				if err := d.Close(); err != nil {
					t.Errorf("close the device: %v", err)
				}
			}()
			op.test(&suite{t: t, d: d, precision: d.Precision(), trim: trim})
		})
	}
}

// suite is one operation's test. Its cases are not subtests, which would leave the locked thread.
type suite struct {
	t         *testing.T
	d         device.Device
	precision device.Type
	trim      int // taken off every model width
}

// width is the model width to use for n, a multiple of 8.
func (s *suite) width(n int) int { return n - s.trim }

// headSize is like width, but even, since RoPE pairs features.
func (s *suite) headSize(n int) int { return n - 2*s.trim }

var floatTypes = []device.Type{device.F32, device.BF16}

// resultTypes are the types of a tensor that "may also be F32".
func (s *suite) resultTypes() []device.Type {
	if s.precision == device.F32 {
		return floatTypes[:1]
	}
	return floatTypes
}
