package model

import (
	"hash/crc32"
	"math/rand/v2"
	"strings"

	"github.com/ndlora/ndl/device"
)

// Random is a model of the given shape with random weights, for timing and for tests.
func Random(c Config) *Pretrained {
	const poolSize = 1 << 20
	random := rand.New(rand.NewPCG(1, 1))
	weights, gains := make([]float32, 2*poolSize), make([]float32, 2*poolSize)
	for i := range weights {
		weights[i] = 0.02 * float32(random.NormFloat64())
		gains[i] = 1 + weights[i]
	}
	weightsAs := map[device.Type][]byte{device.F32: device.Raw(weights), device.BF16: device.Encode(device.BF16, weights)}
	gainsAs := map[device.Type][]byte{device.F32: device.Raw(gains), device.BF16: device.Encode(device.BF16, gains)}
	// Drawing every value would take longer than a benchmark's step, so a tensor repeats a stretch of one pool.
	return &Pretrained{Config: c, read: func(dst []byte, t device.Type, name string, first int) error {
		const period = poolSize - 3
		pool := weightsAs[t]
		if strings.HasSuffix(name, "norm.weight") {
			pool = gainsAs[t]
		}
		start := int(crc32.ChecksumIEEE([]byte(name)) % poolSize)
		stretch := pool[start*t.Size():][:period*t.Size()]
		for skip := first % period * t.Size(); len(dst) > 0; skip = 0 {
			dst = dst[copy(dst, stretch[skip:]):]
		}
		return nil
	}}
}
