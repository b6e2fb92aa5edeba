package device

// Arena cuts tensors from one allocation. The zero Arena has none: it only adds
// up sizes, so that running the same code twice first plans memory and then uses it.
type Arena struct {
	mem  Memory
	used int
}

// planned stands in for the memory of an Arena that only measures.
type planned struct{}

func (planned) Addr() uintptr { return 0 }

const alignment = 256

// Measure returns the bytes that cut takes from an arena.
func Measure(cut func(*Arena)) int {
	var dry Arena
	cut(&dry)
	return dry.used
}

// Allocate runs cut to size an allocation, makes it, and runs cut again on the real thing.
func Allocate(d Device, cut func(*Arena)) (Memory, error) {
	mem, err := d.Alloc(max(Measure(cut), alignment))
	if err != nil {
		return nil, err
	}
	cut(&Arena{mem: mem})
	return mem, nil
}

// New cuts a contiguous tensor, whose values are undefined.
func (a *Arena) New(t Type, rows, cols int) Tensor {
	tensor := Tensor{Mem: a.mem, Offset: a.used, Type: t, Rows: rows, Cols: cols, Stride: cols}
	if a.mem == nil {
		tensor.Mem = planned{}
	}
	a.used += (tensor.Bytes() + alignment - 1) / alignment * alignment
	return tensor
}
