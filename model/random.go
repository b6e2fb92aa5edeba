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
	// Drawing every value would take longer than a benchmark's step, so tensors are
	// stretches of one pool.
	return &Pretrained{Config: c, read: func(dst []byte, t device.Type, name string) error {
		pool := weights
		if strings.HasSuffix(name, "norm.weight") {
			pool = gains
		}
		start := int(crc32.ChecksumIEEE([]byte(name)) % poolSize)
		stretch := device.Encode(t, pool[start:][:min(poolSize-3, len(dst)/t.Size())])
		for len(dst) > 0 {
			dst = dst[copy(dst, stretch):]
		}
		return nil
	}}
}
