package infer

import (
	"cmp"
	"errors"
	"fmt"
	"sort"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// appetite is how much of a kind of device an engine takes.
type appetite struct {
	rows   int     // tokens × streams in a step: enough to fill the device, and no more, since decoding waits for it
	asks   int     // rows of logits at once
	slots  int     // beyond the window, the most that a cache can use
	memory float64 // the share of the memory left by the weights
}

var appetites = map[string]appetite{
	"cpu":  {rows: 768, asks: 192, slots: 1 << 17, memory: 0.5},
	"cuda": {rows: 8192, asks: 1024, slots: 1 << 20, memory: 0.85},
}

// ErrNoRoom is wrapped by the error of a Start that finds too little memory.
var ErrNoRoom = errors.New("the model does not fit")

// leastWindow is how far a window that nobody asked for may shrink to fit.
const leastWindow = 512

// plan finds the largest cache that each adapter can have.
func plan(on device.Info, c model.Config, adapters []*model.Adapter, o Options) (model.Capacity, error) {
	if o.Window < 0 || o.Window > c.MaxPositions {
		return model.Capacity{}, fmt.Errorf("a window of %d tokens is asked for: this model takes from 1 to %d", o.Window, c.MaxPositions)
	}
	want, window := appetites[on.Backend], cmp.Or(o.Window, c.MaxPositions)
	with := func(slots int) model.Capacity {
		return model.Capacity{Tokens: want.rows, Asks: want.asks, Slots: slots, Positions: min(window, slots)}
	}
	weights := float64(c.Parameters() * o.Precision.Size())
	need := func(slots int) float64 {
		bytes := 0
		for _, adapter := range adapters {
			s := model.SettingsOf(adapter)
			bytes += model.DecoderBytes(c, s, o.Precision, share(with(slots), s))
		}
		return weights + float64(bytes)/want.memory
	}
	slots := sort.Search(window+want.slots, func(n int) bool { return need(n+1) > float64(on.Memory) })
	if least := cmp.Or(o.Window, min(window, leastWindow)); slots < least {
		return model.Capacity{}, fmt.Errorf("%w: %s has %.1f GB free, and a window of %d tokens needs %.1f GB: use a shorter window, fewer adapters or a smaller model",
			ErrNoRoom, on.Name, float64(on.Memory)/1e9, least, need(least)/1e9)
	}
	return with(min(slots, cmp.Or(o.Held, slots))), nil
}

// share divides a step's rows among an adapter's streams.
func share(room model.Capacity, s model.Settings) model.Capacity {
	room.Tokens = max(1, room.Tokens/s.Streams)
	return room
}
