package shard

import (
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// Member is a device that could take part in a run.
type Member struct {
	Node   string `json:"node"`   // devices of one node exchange data faster
	Memory int64  `json:"memory"` // free bytes, before any of the model is loaded
	Host   bool   `json:"host"`   // that memory is the host's, where checkpoints pass through too
}

// MemberOf describes a device of a node.
func MemberOf(node string, d device.Info) Member { return Member{node, d.Memory, d.Backend == "cpu"} }

// Seat is one rank's job.
type Seat struct {
	Member    int         `json:"member"` // an index into the members that Plan was given
	Streams   model.Range `json:"streams"`
	Recompute int         `json:"recompute"` // how many blocks run forward a second time
	Memory    int64       `json:"memory"`    // bytes that it allocates
	Traffic   int64       `json:"traffic"`   // bytes that it sends in a step
}

// Layout says which rank runs which streams on which rows. Teams are of one size, and
// ranks are numbered team after team.
type Layout struct {
	Teams        [][]Seat `json:"teams"`
	Spares       []int    `json:"spares"` // members with no seat
	MicroBatches int      `json:"micro_batches"`
}

// Ranks is the number of seats.
func (l Layout) Ranks() int { return len(l.Teams) * len(l.Teams[0]) }

// Place returns a rank's team, and its index there.
func (l Layout) Place(rank int) (team, place int) {
	return rank / len(l.Teams[0]), rank % len(l.Teams[0])
}

// Seat is a rank's seat.
func (l Layout) Seat(rank int) Seat {
	team, place := l.Place(rank)
	return l.Teams[team][place]
}

// Share is the micro-batches of each step that a team takes.
func (l Layout) Share(team int) model.Range { return model.Share(l.MicroBatches, team, len(l.Teams)) }
