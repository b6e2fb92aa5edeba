package cpu

import (
	"fmt"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

const (
	cacheLine = 64
	hugePage  = 2 << 20
)

// region is memory outside the Go heap, where it does not raise the collector's
// target and goes back to the system the moment it is freed.
type region struct {
	mapping mmap.MMap
	bytes   []byte
}

func newRegion(size int) (*region, error) {
	align := 1
	if size >= hugePage {
		align = hugePage
	}
	mapping, err := mmap.MapRegion(nil, size+align, mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("cpu: allocating %d bytes: %w", size, err)
	}
	skip := int(-uintptr(unsafe.Pointer(&mapping[0])) % uintptr(align))
	r := &region{mapping: mapping, bytes: mapping[skip : skip+size : skip+size]}
	if size >= hugePage {
		adviseHugePages(r.bytes)
	}
	return r, nil
}

func (r *region) Addr() uintptr { return uintptr(r.at(0)) }

func (r *region) at(offset int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(r.bytes)), offset)
}

func (r *region) release() {
	r.bytes = nil
	_ = r.mapping.Unmap() // it fails only on what is not a mapping
}

func (d *processor) Alloc(bytes int) (device.Memory, error) {
	if d.err != nil {
		return nil, d.err
	}
	if bytes < 0 {
		return nil, fmt.Errorf("cpu: cannot allocate %d bytes", bytes)
	}
	r, err := newRegion(bytes)
	if err != nil {
		return nil, err
	}
	d.regions[r] = true
	return r, nil
}

func (d *processor) Free(m device.Memory) {
	if r, _ := m.(*region); d.regions[r] {
		delete(d.regions, r)
		r.release()
	}
}

// view is the only way from a tensor to its memory. Kernels check nothing, so it fails
// the device unless t has the given shape and lies within a live allocation.
func (d *processor) view(t tensor, rows, cols int) view {
	v := view{Stride: t.Stride * t.Type.Size(), Type: t.Type}
	r, _ := t.Mem.(*region)
	switch {
	case t.Rows != rows || t.Cols != cols:
		d.failf("an operation needs [%d, %d] and got %v", rows, cols, t)
	case t.Len() == 0:
	case r == nil || min(t.Offset, t.Stride, rows, cols) < 0 || t.Offset+(rows-1)*v.Stride+cols*t.Type.Size() > len(r.bytes):
		d.failf("%v at byte %d lies outside the device's memory", t, t.Offset)
	default:
		v.Data = r.at(t.Offset)
	}
	return v
}

// typed is view for a tensor that must hold one type.
func (d *processor) typed(t tensor, want device.Type, rows, cols int) view {
	if t.Type != want && t.Len() > 0 {
		d.failf("an operation needs %v and got %v", want, t)
	}
	return d.view(t, rows, cols)
}

// activation is view for a tensor of the device's precision.
func (d *processor) activation(t tensor, rows, cols int) view {
	return d.typed(t, d.precision, rows, cols)
}

// flat returns the n bytes of a contiguous tensor.
func (d *processor) flat(t tensor, n int) []byte {
	v := d.view(t, t.Rows, t.Cols)
	if !t.Contiguous() || t.Bytes() != n {
		d.failf("an operation needs %d contiguous bytes and got %v", n, t)
	}
	if d.err != nil {
		return nil
	}
	return v.Bytes(t.Len())
}

// floats returns the n elements of a contiguous F32 tensor.
func (d *processor) floats(t tensor, n int) []float32 {
	d.typed(t, device.F32, t.Rows, t.Cols)
	return device.Values[float32](d.flat(t, n*device.F32.Size()))
}

func (d *processor) Write(dst tensor, src []byte) { d.move(d.flat(dst, len(src)), src) }

func (d *processor) Read(dst []byte, src tensor) error {
	d.move(dst, d.flat(src, len(dst)))
	return d.err
}

func (d *processor) move(dst, src []byte) {
	const piece = 1 << 18
	d.each(ceilDiv(len(src), piece), piece, func(_ *worker, lo, hi int) {
		copy(dst[lo*piece:], src[lo*piece:min(hi*piece, len(src))])
	})
}

// scratch hands out undefined memory for the length of a task. It grows to the
// largest task's need, and from then on allocates nothing.
type scratch struct {
	regions []*region // the last is in use; a task may still hold parts of the others
	used    int
}

func (s *scratch) take(bytes int) unsafe.Pointer {
	bytes = roundUp(bytes, cacheLine)
	if n := len(s.regions); n == 0 || s.used+bytes > len(s.regions[n-1].bytes) {
		size := hugePage / 8
		if need := s.used + bytes; need > size {
			size = roundUp(2*need, hugePage)
		}
		r, err := newRegion(size)
		if err != nil {
			panic(err) // as the runtime does when its own heap cannot grow
		}
		s.regions = append(s.regions, r)
	}
	s.used += bytes
	return s.regions[len(s.regions)-1].at(s.used - bytes)
}

// matrix takes rows of an odd number of cache lines, so that a column spreads over all of the cache's sets.
func (s *scratch) matrix(t device.Type, rows, cols int) view {
	stride := (ceilDiv(cols*t.Size(), cacheLine) | 1) * cacheLine
	return view{Data: s.take(rows * stride), Stride: stride, Type: t}
}

func (s *scratch) floats(n int) []float32 { return s.matrix(device.F32, 1, n).Floats(n) }

func (s *scratch) queries(n int) []kernel.Query {
	return unsafe.Slice((*kernel.Query)(s.take(n*int(unsafe.Sizeof(kernel.Query{})))), n)
}

// zeros takes an F32 matrix without gaps, and clears it.
func (s *scratch) zeros(rows, cols int) view {
	values := s.floats(rows * cols)
	clear(values)
	v := kernel.Row(values)
	v.Stride = cols * device.F32.Size()
	return v
}

// reset takes back all that was handed out.
func (s *scratch) reset() {
	for len(s.regions) > 1 {
		s.regions[0].release()
		s.regions = s.regions[1:]
	}
	s.used = 0
}

func (s *scratch) release() {
	for _, r := range s.regions {
		r.release()
	}
	*s = scratch{}
}
