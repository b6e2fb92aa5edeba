package shard

import (
	"context"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// stages are one rank's part of the model, with the exchanges between them.
type stages struct {
	settings model.Settings
	layers   int
	fork     int

	streams *model.Streams
	head    *model.Head
	barlow  *model.Barlow // nil with one stream
	exchange

	states, dStates device.Tensor // [n, P·d]
	ledger          device.Tensor // F32 [1, ·]: a tally for each micro-batch, then the squared length of each rank's own gradient
}

// fork is the layer whose state bt reads. The team's exchanges for a micro-batch end when the backward
// pass has come down to it. Without bt, the top block is work enough to cover them.
func fork(c model.Config, s model.Settings) int {
	if s.Barlow() {
		return s.BTLayer
	}
	return c.Layers - 1
}

// stretches are the parts in which the gradient is summed, each beside the blocks that finish the next.
// To halve the layers each time takes few collectives, and leaves only the first block's uncovered.
func stretches(c model.Config, s model.Settings) []model.Stretch {
	var layers []int
	for layer := fork(c, s); layer > 0; layer /= 2 {
		layers = append(layers, layer)
	}
	return model.Stretches(c, s, append(layers, 0))
}

func cutStages(a *device.Arena, m *model.Model, team []Seat, me, ranks int) *stages {
	s, seat, d := m.Settings, team[me], m.Config.Hidden
	tokens := s.MicroBatch * s.SeqLen
	share := model.Share(tokens, me, len(team)).Len
	wide := func() device.Tensor { return a.New(s.Type(), share, s.Streams*d) }
	return &stages{
		settings: s, layers: m.Config.Layers, fork: fork(m.Config, s),
		streams: m.NewStreams(a, seat.Streams, seat.Recompute), head: m.NewHead(a, share), barlow: m.NewBarlow(a, share),
		exchange: exchange{
			d: m.Device, team: team, me: me,
			outbound: a.New(s.Type(), tokens, seat.Streams.Len*d), inbound: wide(),
		},
		states: wide(), dStates: wide(),
		ledger: a.New(device.F32, 1, s.MicroBatches()*s.TallyWidth()+ranks),
	}
}

// learn adds the gradient of ceScale · Σ ce + btScale · bt over one micro-batch, as far down as the
// fork. The blocks below it are left to the caller.
//
// Every exchange runs beside work that does not need it: bt's beside the blocks and the head, and
// the head's beside bt's products.
func (s *stages) learn(ctx context.Context, b model.Batch, ceScale, btScale float32) {
	dStates := s.dStates.Slice(0, s.share(b.Tokens(), s.me).Len)
	s.predict(ctx, b, dStates, ceScale)

	s.d.Aside(func() { s.scatter(s.streams.Inlet(), dStates) })
	if s.settings.Barlow() {
		s.barlow.Pull(btScale)
	}
	s.d.Rejoin()

	s.streams.FinalBackward()
	s.d.Aside(func() {
		if s.settings.Barlow() {
			s.barlow.Backward(dStates, s.total)
			s.scatter(s.streams.SideInlet(), dStates)
		}
		s.diversity(b)
	})
	s.streams.Backward(ctx, s.fork)
	s.d.Rejoin()

	if s.settings.Barlow() {
		s.streams.Join()
	}
}

// predict runs the streams, and takes bt and the cross-entropy of this rank's share.
func (s *stages) predict(ctx context.Context, b model.Batch, dStates device.Tensor, scale float32) {
	s.streams.Start(b)
	s.streams.Forward(ctx, s.fork)

	if s.settings.Barlow() {
		s.d.Aside(func() { s.whiten(b) })
	}
	s.streams.Forward(ctx, s.layers)
	final := s.streams.Final()
	s.d.Rejoin()

	s.d.Aside(func() { s.gather(s.statesOf(b), final) })
	if s.settings.Barlow() {
		s.barlow.Correlate()
	}
	s.d.Rejoin()

	if s.err != nil || ctx.Err() != nil {
		return // the step is lost, and the head is slow
	}
	if s.settings.Barlow() {
		s.d.Aside(func() { s.record(b) })
	}
	share := s.share(b.Tokens(), s.me)
	s.head.Loss(s.tally(b), dStates, s.statesOf(b), b.Targets()[share.First:share.End()], scale)
	s.d.Rejoin()
}

// measure takes a micro-batch's losses and learns nothing.
func (s *stages) measure(ctx context.Context, b model.Batch) {
	s.predict(ctx, b, device.Tensor{}, 0)
	s.diversity(b)
}

// calibrate takes a micro-batch's bt alone.
func (s *stages) calibrate(ctx context.Context, b model.Batch) {
	s.streams.Start(b)
	s.streams.Forward(ctx, s.fork)
	s.whiten(b)
	s.barlow.Correlate()
	s.record(b)
}

// whiten starts bt, from the states that the forward pass left at the fork.
func (s *stages) whiten(b model.Batch) {
	s.gather(s.statesOf(b), s.streams.State(s.fork))
	s.barlow.Whiten(s.statesOf(b), b.Tokens(), s.total)
}

// record finishes bt from the team's correlations.
func (s *stages) record(b model.Batch) {
	s.barlow.Forward(s.total)
	if s.me == 0 {
		s.barlow.Record(s.tally(b))
	}
}

// diversity takes D from the final states, which predict has gathered.
func (s *stages) diversity(b model.Batch) {
	if s.barlow != nil {
		s.barlow.Diversity(s.tally(b), s.statesOf(b), b.Tokens(), s.total)
	}
}

func (s *stages) statesOf(b model.Batch) device.Tensor {
	return s.states.Slice(0, s.share(b.Tokens(), s.me).Len)
}

func (s *stages) tally(b model.Batch) model.Tally {
	width := s.settings.TallyWidth()
	return s.settings.Tally(s.ledger.Columns(b.FirstRow/s.settings.MicroBatch*width, width))
}
