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

	streams *model.Streams
	head    *model.Head
	barlow  *model.Barlow // nil with one stream
	exchange

	states, dStates device.Tensor // [n, P·d]
	ledger          device.Tensor // F32 [1, ·]: a tally for each micro-batch, then a fault flag for each rank
}

func cutStages(a *device.Arena, m *model.Model, team []Seat, me, ranks int) *stages {
	s, seat, d := m.Settings, team[me], m.Config.Hidden
	tokens := s.MicroBatch * s.SeqLen
	share := model.Share(tokens, me, len(team)).Len
	wide := func() device.Tensor { return a.New(s.Type(), share, s.Streams*d) }
	return &stages{
		settings: s, layers: m.Config.Layers,
		streams: m.NewStreams(a, seat.Streams, seat.Recompute), head: m.NewHead(a, share), barlow: m.NewBarlow(a, share),
		exchange: exchange{
			d: m.Device, team: team, me: me,
			outbound: a.New(s.Type(), tokens, seat.Streams.Len*d), inbound: wide(),
		},
		states: wide(), dStates: wide(),
		ledger: a.New(device.F32, 1, s.MicroBatches()*s.TallyWidth()+ranks),
	}
}

// learn adds the gradient of ceScale · Σ ce + btScale · bt over one micro-batch.
func (s *stages) learn(ctx context.Context, b model.Batch, ceScale, btScale float32) {
	dStates := s.dStates.Slice(0, s.share(b.Tokens(), s.me).Len)

	s.predict(ctx, b, dStates, ceScale)
	s.scatter(s.streams.Inlet(), dStates)
	s.streams.FinalBackward()

	if s.settings.Barlow() {
		// bt is mostly waiting for the team, and the blocks above its layer do not need it.
		s.d.Aside(func() {
			s.correlate(b)
			s.barlow.Backward(dStates, btScale, s.total)
			s.scatter(s.streams.SideInlet(), dStates)
		})
		s.streams.Backward(ctx, s.settings.BTLayer)
		s.d.Rejoin()
		s.streams.Join()
	}
	s.streams.Backward(ctx, 0)
}

// measure takes a micro-batch's losses and learns nothing.
func (s *stages) measure(ctx context.Context, b model.Batch) {
	s.predict(ctx, b, device.Tensor{}, 0)
	if s.settings.Barlow() {
		s.correlate(b)
	}
}

// calibrate takes a micro-batch's bt alone.
func (s *stages) calibrate(ctx context.Context, b model.Batch) {
	s.streams.Forward(ctx, b, s.settings.BTLayer)
	s.correlate(b)
}

// predict runs the streams, and takes the diversity and cross-entropy of this rank's share.
func (s *stages) predict(ctx context.Context, b model.Batch, dStates device.Tensor, scale float32) {
	share := s.share(b.Tokens(), s.me)
	states := s.states.Slice(0, share.Len)
	s.streams.Forward(ctx, b, s.layers)
	s.gather(states, s.streams.Final())
	if s.err != nil || ctx.Err() != nil {
		return // the step is lost, and the head is slow
	}
	if s.barlow != nil {
		s.barlow.Diversity(s.tally(b), states, b.Tokens(), s.total)
	}
	s.head.Loss(s.tally(b), dStates, states, b.Targets()[share.First:share.End()], scale)
}

// correlate takes bt from the states that the forward pass left at its layer.
func (s *stages) correlate(b model.Batch) {
	states := s.states.Slice(0, s.share(b.Tokens(), s.me).Len)
	s.gather(states, s.streams.State(s.settings.BTLayer))
	s.barlow.Forward(states, b.Tokens(), s.total)
	if s.me == 0 {
		s.barlow.Record(s.tally(b))
	}
}

func (s *stages) tally(b model.Batch) model.Tally {
	width := s.settings.TallyWidth()
	return s.settings.Tally(s.ledger.Columns(b.FirstRow/s.settings.MicroBatch*width, width))
}
