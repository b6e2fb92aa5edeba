package golden

import (
	"math"
	"runtime"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

// Run trains and decodes every case on one device, in a subtest each.
func Run(t *testing.T, precision device.Type, open func(device.Type) (device.Device, error)) {
	for _, name := range Names {
		t.Run(name, func(t *testing.T) { Open(t, name, precision).Run(t, open) })
	}
}

// Run trains and decodes the case on one device.
func (c *Case) Run(t *testing.T, open func(device.Type) (device.Device, error)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d, err := open(c.Settings.Type())
	must(t, err)
	defer d.Close()
	net, err := model.Load(d, c.Model)
	must(t, err)
	c.decode(t, net)
	c.train(t, net)
}

func (c *Case) train(t *testing.T, net *model.Backbone) {
	d, s, rows := net.Device, c.Settings, c.Rows(t)
	layout, err := shard.Plan(net.Config, s, []shard.Member{{Memory: math.MaxInt64}}, 0)
	must(t, err)
	trainer, err := shard.NewTrainer(d, net, s)
	must(t, err)
	must(t, trainer.Restore(model.NewState(c.First(t))))
	must(t, trainer.Seat(layout, 0, shard.Alone(d), shard.Alone(d)))

	var history []model.Metrics
	for step := 1; step <= s.Steps; step++ {
		batch := rows[(step-1)*s.Batch:][:s.Batch]
		metrics, err := trainer.Gradient(t.Context(), shard.Work{Step: step, Rows: batch, Targets: packed.Targets(batch)})
		must(t, err)
		if step == 1 {
			gradient, err := trainer.Gradients()
			must(t, err)
			c.CheckGradient(t, gradient)
		}
		trainer.Apply()
		history = append(history, metrics)
	}
	c.CheckMetrics(t, history)
	last, err := trainer.Snapshot(model.State{})
	must(t, err)
	c.CheckLast(t, last.Values)
}

// decode feeds the first row through the cache: most of it at once, then token by token.
func (c *Case) decode(t *testing.T, net *model.Backbone) {
	const stepwise = 3
	n, vocab := c.Settings.SeqLen, net.Config.Vocab
	decoder, err := model.NewDecoder(net, c.First(t), model.Capacity{Tokens: n, Asks: n, Slots: n, Positions: n})
	must(t, err)
	logits := make([]float32, n*vocab)
	var inputs []model.Input
	var asks []model.Ask
	start, done := 0, 0
	for i, token := range c.Rows(t)[0][:n] {
		if token&packed.Opens != 0 {
			start = i
		}
		if i == start || len(inputs) == 0 {
			inputs = append(inputs, model.Input{Position: i - start, Slot: i, Past: []device.Span{{Start: start, Len: i - start}}})
		}
		in := &inputs[len(inputs)-1]
		in.IDs, asks = append(in.IDs, token.ID()), append(asks, model.Ask{Token: len(asks), Target: -1})
		if i+1 >= n-stepwise {
			decoder.Forward(inputs)
			_, err := decoder.Predict(asks)
			must(t, err)
			for ask := range asks {
				must(t, decoder.Logits(logits[(done+ask)*vocab:][:vocab], ask))
			}
			inputs, asks, done = nil, nil, i+1
		}
	}
	c.CheckLogits(t, logits)
}
