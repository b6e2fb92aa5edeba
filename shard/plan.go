package shard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/dustin/go-humanize"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/ndlora/ndl/model"
)

// Plan chooses the layout in which a step should be quickest, among those that fit the
// members' memory. Of equals it takes one that spreads the streams widely within a node.
// streamGroups, unless it is 0, fixes the size of a team.
func Plan(c model.Config, s model.Settings, members []Member, streamGroups int) (Layout, error) {
	low, high := 1, min(s.Streams, len(members))
	switch groups := CheckGroups(s, streamGroups); {
	case len(members) == 0:
		return Layout{}, errors.New("there are no devices: start a worker")
	case groups != nil:
		return Layout{}, groups
	case streamGroups > len(members):
		return Layout{}, fmt.Errorf("%d stream groups need as many devices, and the run has %d: add workers, or lower --stream-groups", streamGroups, len(members))
	case streamGroups > 0:
		low, high = streamGroups, streamGroups
	}
	p := planner{config: c, settings: s, members: members, needs: map[need]int64{}, stateBytes: 3 * 4 * int64(model.FlatSize(c, s))}
	var best Layout
	for size := low; size <= high; size++ {
		if l := p.layout(size); len(l.Teams) > 0 && (best.Teams == nil || p.cost(l) <= p.cost(best)) {
			best = l
		}
	}
	if best.Teams == nil {
		return best, p.tooSmall(high)
	}
	for rank := range best.Ranks() {
		team, place := best.Place(rank)
		best.Teams[team][place].Traffic = sent(c, s, best, team, place)
	}
	return best, nil
}

// CheckGroups refuses a size of team that no number of devices could give.
func CheckGroups(s model.Settings, streamGroups int) error {
	if streamGroups < 0 || streamGroups > s.Streams {
		return fmt.Errorf("%s cannot be split into %d stream groups: set --stream-groups to at most %d, or leave it out",
			plural.Count(s.Streams, "stream"), streamGroups, s.Streams)
	}
	return nil
}

type planner struct {
	config   model.Config
	settings model.Settings
	members  []Member
	needs    map[need]int64

	stateBytes int64
}

// need is what decides a seat's memory.
type need struct{ size, place, recompute int }

// memory measures a seat, by the very code that will allocate it.
func (p *planner) memory(n need) int64 {
	if _, known := p.needs[n]; !known {
		team := make([]Seat, n.size)
		team[n.place] = Seat{Streams: model.Share(p.settings.Streams, n.place, n.size), Recompute: n.recompute}
		p.needs[n] = int64(device.Measure(func(a *device.Arena) {
			cutStages(a, model.Sketch(a, p.config, p.settings), team, n.place, len(p.members))
		}))
	}
	return p.needs[n]
}

// headroom is left free for what a device, its libraries and the process hold beside the plan.
func headroom(planned int64) int64 { return min(planned/8, 1<<30) }

// budget is the least free memory in which a member can take a seat.
func (p *planner) budget(m Member, n need) int64 {
	bytes := p.memory(n) + headroom(p.memory(n))
	if m.Host {
		// One state is the last checkpoint's snapshot, and one a rank's own while it is seeded. The third's
		// vectors are the collectives' two buffers, and the adapter that a coordinator may hold here.
		bytes += 3 * p.stateBytes
	}
	return bytes
}

// seat recomputes as few blocks as let the member hold its streams.
func (p *planner) seat(member, size, place int) Seat {
	recompute := sort.Search(p.config.Layers, func(r int) bool {
		return p.budget(p.members[member], need{size, place, r}) <= p.members[member].Memory
	})
	return Seat{
		Member: member, Streams: model.Share(p.settings.Streams, place, size),
		Recompute: recompute, Memory: p.memory(need{size, place, recompute}),
	}
}

// layout forms teams of one size: within nodes first, then from what the nodes have left.
func (p *planner) layout(size int) Layout {
	l := Layout{MicroBatches: p.settings.MicroBatches()}
	var nodes []string
	able := map[string][]int{}
	for i, m := range p.members {
		if m.Memory < p.budget(m, need{size, 0, p.config.Layers - 1}) {
			l.Spares = append(l.Spares, i)
			continue
		}
		if able[m.Node] == nil {
			nodes = append(nodes, m.Node)
		}
		able[m.Node] = append(able[m.Node], i)
	}
	var queue, rest []int
	for _, node := range nodes {
		whole := len(able[node]) / size * size
		queue, rest = append(queue, able[node][:whole]...), append(rest, able[node][whole:]...)
	}
	for members := range slices.Chunk(append(queue, rest...), size) {
		if len(members) < size || len(l.Teams) == l.MicroBatches {
			l.Spares = append(l.Spares, members...)
			continue
		}
		var team []Seat
		for place, member := range members {
			team = append(team, p.seat(member, size, place))
		}
		l.Teams = append(l.Teams, team)
	}
	slices.Sort(l.Spares)
	return l
}

// cost is the time of a step's slowest rank, in passes of one stream through one block.
func (p *planner) cost(l Layout) float64 {
	const acrossNodes = 1.1 // exchanges over a network must buy something
	layers, slowest := p.config.Layers, 0.0
	for i, team := range l.Teams {
		penalty := 1.0
		if spansNodes(team, p.members) {
			penalty = acrossNodes
		}
		for _, seat := range team {
			slowest = max(slowest, penalty*float64(l.Share(i).Len*seat.Streams.Len*(2*layers+seat.Recompute)))
		}
	}
	return slowest
}

func spansNodes(seats []Seat, members []Member) bool {
	return slices.ContainsFunc(seats, func(s Seat) bool { return members[s.Member].Node != members[seats[0].Member].Node })
}

func (p *planner) tooSmall(size int) error {
	free := slices.SortedFunc(slices.Values(p.members), func(a, b Member) int { return cmp.Compare(b.Memory, a.Memory) })
	fix := "spread the streams over more devices"
	if size == p.settings.Streams {
		fix = "use larger devices"
	}
	return fmt.Errorf("too little memory: a device that runs %s needs %s with all activations recomputed, and has %s: "+
		"lower micro_batch, seq_len, streams or rank, or %s",
		plural.Count(model.Share(p.settings.Streams, 0, size).Len, "stream"),
		humanize.IBytes(uint64(p.budget(free[size-1], need{size, 0, p.config.Layers - 1}))), humanize.IBytes(uint64(max(free[size-1].Memory, 0))), fix)
}
