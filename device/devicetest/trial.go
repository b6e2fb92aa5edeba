package devicetest

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/ndlora/ndl/device"
)

// trial is one case on one layout: it makes buffers, runs an operation and checks them.
type trial struct {
	*suite
	name    string
	strided bool
	rng     *rand.Rand
	buffers []*buffer
}

// try runs a case on contiguous tensors and then on strided views.
func (s *suite) try(name string, test func(*trial)) {
	for _, strided := range []bool{false, true} {
		c := &trial{suite: s, strided: strided, rng: rand.New(rand.NewPCG(1, 2))}
		c.name = fmt.Sprintf("%v, %s, strided %t", s.precision, name, strided)
		test(c)
		for _, b := range c.buffers {
			s.d.Free(b.Mem)
		}
	}
}

// describe names a case by its fields.
func describe(shape any) string { return fmt.Sprintf("%+v", shape) }

func (c *trial) errorf(format string, args ...any) {
	c.t.Errorf("%s: %s", c.name, fmt.Sprintf(format, args...))
}

func (c *trial) must(err error) {
	if err != nil {
		c.t.Fatalf("%s: %v", c.name, err)
	}
}

// buffer is a tensor inside an allocation of its own. The zero buffer is an absent tensor.
type buffer struct {
	device.Tensor
	values        matrix // what it holds before the operation, rounded to its type
	writable      bool
	before, after []byte // the whole allocation
}

// guard is the margin at each end of an allocation, and poison fills all margins:
// it is a NaN in both float types.
const (
	guard  = 256
	poison = 0xff
)

// place makes a read-only buffer; unless it is contiguous, its rows have margins as well.
func (c *trial) place(t device.Type, m matrix, contiguous bool) *buffer {
	left, right := 0, 0
	if c.strided && !contiguous {
		left, right = 8, 16
		if m.cols%8 != 0 {
			left, right = 3, 2
		}
	}
	stride := left + m.cols + right
	raw := bytes.Repeat([]byte{poison}, 2*guard+m.rows*stride*t.Size())
	mem, err := c.d.Alloc(len(raw))
	c.must(err)
	b := &buffer{before: raw, Tensor: device.Tensor{
		Mem: mem, Offset: guard + left*t.Size(), Type: t, Rows: m.rows, Cols: m.cols, Stride: stride,
	}}
	for i := range m.rows {
		copy(b.rowBytes(raw, i), encode(t, m.row(i)))
	}
	b.values = b.decode(raw)
	c.buffers = append(c.buffers, b)
	return b
}

func encode(t device.Type, values []float64) []byte {
	integers, floats := make([]int32, len(values)), make([]float32, len(values))
	for i, v := range values {
		integers[i], floats[i] = int32(v), float32(v)
	}
	if t == device.I32 {
		return device.Raw(integers)
	}
	return device.Encode(t, floats)
}

func decode(values []float64, t device.Type, raw []byte) {
	if t == device.I32 {
		for i, v := range device.Values[int32](raw) {
			values[i] = float64(v)
		}
		return
	}
	for i, v := range device.Decode(t, raw) {
		values[i] = float64(v)
	}
}

func (b *buffer) rowBytes(whole []byte, i int) []byte {
	return whole[b.Offset+i*b.Stride*b.Type.Size():][:b.Cols*b.Type.Size()]
}

func (b *buffer) decode(whole []byte) matrix {
	m := zeros(b.Rows, b.Cols)
	for i := range m.rows {
		decode(m.row(i), b.Type, b.rowBytes(whole, i))
	}
	return m
}

func (b *buffer) whole() device.Tensor {
	n := len(b.before) / b.Type.Size()
	return device.Tensor{Mem: b.Mem, Type: b.Type, Rows: 1, Cols: n, Stride: n}
}

// written lets the operation change b.
func (b *buffer) written() *buffer {
	b.writable = true
	return b
}

func (c *trial) input(t device.Type, m matrix) *buffer { return c.place(t, m, false) }

func (c *trial) contiguous(t device.Type, m matrix) *buffer { return c.place(t, m, true) }

// random is an input of standard normal values in the device's precision.
func (c *trial) random(rows, cols int) *buffer {
	return c.input(c.precision, normal(c.rng, rows, cols, 1))
}

func (c *trial) output(t device.Type, rows, cols int) *buffer {
	return c.input(t, filled(rows, cols, math.NaN())).written()
}

// result is an output that the operation adds to, or overwrites; start is what the sum begins from.
func (c *trial) result(t device.Type, rows, cols int, add bool) (b *buffer, start matrix) {
	if !add {
		return c.output(t, rows, cols), zeros(rows, cols)
	}
	b = c.input(t, normal(c.rng, rows, cols, 1)).written()
	return b, b.values
}

// integers is an I32 column drawn from [low, high).
func (c *trial) integers(rows int, low, high int64) *buffer {
	return c.input(device.I32, build(rows, 1, func(_, _ int) float64 {
		return float64(low + c.rng.Int64N(high-low))
	}))
}

// freeze makes a random Weight that keeps its input's magnitude, and returns its values too.
func (c *trial) freeze(out, in int, gated bool) (device.Weight, matrix) {
	w := normal(c.rng, out, in, 1/math.Sqrt(float64(in)))
	raw := encode(c.precision, w.data)
	decode(w.data, c.precision, raw)
	weight, err := c.d.Freeze(raw, out, in, gated)
	c.must(err)
	return weight, w
}

// do runs an operation on fresh buffers, and checks that it wrote only where it may.
func (c *trial) do(operation func()) {
	first := c.execute(operation)
	for i, b := range c.buffers {
		b.after = first[i]
		allowed := bytes.Clone(b.before)
		if b.writable {
			for row := range b.Rows {
				copy(b.rowBytes(allowed, row), b.rowBytes(b.after, row))
			}
		}
		if !bytes.Equal(allowed, b.after) {
			c.errorf("buffer %d, %v, was written outside the operation's outputs", i, b.Tensor)
		}
	}
	if !c.strided {
		return
	}
	for i, again := range c.execute(operation) {
		if !bytes.Equal(first[i], again) {
			c.errorf("buffer %d, %v, has other bits on a second run", i, c.buffers[i].Tensor)
		}
	}
}

func (c *trial) execute(operation func()) [][]byte {
	for _, b := range c.buffers {
		c.d.Write(b.whole(), b.before)
	}
	operation()
	contents := make([][]byte, len(c.buffers))
	for i, b := range c.buffers {
		contents[i] = make([]byte, len(b.before))
		c.must(c.d.Read(contents[i], b.whole()))
	}
	return contents
}
