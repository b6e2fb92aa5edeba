package worker

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

// seat makes the rank's groups, takes its place in the layout and comes to hold the generation's state.
func (r *rank) seat(ctx context.Context, s *session, seat *cluster.Seat) (err error) {
	if r.trainer == nil {
		if r.trainer, err = shard.NewTrainer(r.device, r.backbone, seat.Settings); err != nil {
			return ownFault{err}
		}
	}
	l := seat.Layout
	world, err := r.join(ctx, s, seat.Start.Lineage, seat.Rank, l.Ranks())
	if err != nil {
		return err
	}
	team := world
	if number, place := l.Place(seat.Rank); len(l.Teams) > 1 {
		if team, err = r.join(ctx, s, fmt.Sprintf("%s-team%d", seat.Start.Lineage, number), place, len(l.Teams[number])); err != nil {
			return err
		}
	}
	if err := r.trainer.Seat(l, seat.Rank, world, team); err != nil {
		return ownFault{err}
	}
	if seat.Restore > 0 {
		if err := r.restore(ctx, s, seat); err != nil {
			return err
		}
	}
	if seat.Seed && l.Ranks() > 1 {
		if err := r.seed(seat.Source); err != nil {
			return err
		}
	}
	r.number, r.holds = seat.Rank, seat.Start
	cluster.ReleaseCopies()
	return nil
}

// join makes the device one rank of a group. GPUs use NATS only to agree on NCCL's identity for it.
func (r *rank) join(ctx context.Context, s *session, name string, rank, size int) (shard.Group, error) {
	mesh, err := s.conn.Mesh(ctx, name, rank, size)
	if err != nil {
		return nil, err
	}
	group := mesh.Group(r.device)
	if s.GPUs != nil {
		defer mesh.Close()
		var id []byte
		if rank == 0 && size > 1 {
			if id, err = s.GPUs.NewID(); err != nil {
				return nil, err
			}
		}
		if id, err = mesh.Broadcast(id); err != nil {
			return nil, err
		}
		if group, err = s.GPUs.Join(ctx, r.device, id, rank, size); err != nil {
			return nil, err
		}
	}
	r.groups = append(r.groups, group)
	return group, nil
}

// restore loads the checkpoint that the coordinator offers.
func (r *rank) restore(ctx context.Context, s *session, seat *cluster.Seat) error {
	in, out := io.Pipe()
	defer in.Close()
	go func() {
		out.CloseWithError(s.conn.Fetch(ctx, out, cluster.Coordinator, cluster.File{Name: cluster.StateFile, Size: seat.Restore}))
	}()
	r.holds = cluster.Mark{} // the coordinator has no use for what is overwritten
	if err := r.trainer.Load(in); err != nil {
		return fmt.Errorf("fetching the checkpoint: %w", err)
	}
	r.holds = seat.Start
	return nil
}

// seed takes the source's state. A rank keeps a copy of its own meanwhile: if the source dies
// halfway, that may be the newest there is.
func (r *rank) seed(source bool) error {
	if source || r.holds == (cluster.Mark{}) {
		return r.trainer.Seed(source)
	}
	own, err := r.trainer.Snapshot(model.State{})
	if err != nil {
		return err
	}
	if err = r.trainer.Seed(false); err != nil {
		r.disband()
		err = errors.Join(err, r.trainer.Restore(own))
	}
	return err
}
