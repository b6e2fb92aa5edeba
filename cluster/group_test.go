package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/shard"
)

// member is one rank of a test's group, with a connection and a device of its own.
type member struct {
	device.Device
	shard.Group
	mesh *Mesh
	rank int
}

func (m member) tensor(values []float32) (t device.Tensor) {
	if _, err := device.Allocate(m.Device, func(a *device.Arena) { t = a.New(device.F32, 1, len(values)) }); err != nil {
		panic(err)
	}
	if len(values) > 0 {
		m.Write(t, device.Raw(values))
	}
	return t
}

func together(ctx context.Context, t testing.TB, size int, each func(member) error) error {
	s := serve(t)
	group, ctx := errgroup.WithContext(ctx)
	for rank := range size {
		conn := dial(t, s)
		group.Go(func() error {
			d, err := cpu.Open(device.F32)
			if err != nil {
				return err
			}
			defer d.Close()
			mesh, err := conn.Mesh(ctx, "test", rank, size)
			if err != nil {
				return err
			}
			defer mesh.Close()
			return each(member{d, mesh.Group(d), mesh, rank})
		})
	}
	return group.Wait()
}

func noise(n int, seeds ...int) []float32 {
	random, values := rand.New(rand.NewPCG(uint64(seeds[0]), uint64(seeds[1]))), make([]float32, n)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return values
}

func TestAllReduce(t *testing.T) {
	// The longest takes several windows to each peer.
	for size, lengths := range map[int][]int{1: {5}, 2: {1, 5_000_003, 7}, 3: {2, 1000}, 7: {1, 6, 7, 8, 100_001}} {
		sums := make([][]float32, size)
		must(t, together(t.Context(), t, size, func(m member) error {
			for call, n := range lengths {
				tensor, before := m.tensor(noise(n, call, m.rank)), m.mesh.conn.Sent()
				if err := errors.Join(m.AllReduce(tensor), m.Wait()); err != nil {
					return err
				}
				if sent, least := m.mesh.conn.Sent()-before, 2*4*n*(size-1)/size; sent > uint64(least+8*size) {
					return fmt.Errorf("%d values took %d bytes, and %d would do", n, sent, least)
				}
				sum, _ := device.Floats(m.Device, tensor)
				sums[m.rank] = append(sums[m.rank], sum...)
			}
			return nil
		}))
		want := make([]float64, len(sums[0]))
		for rank := range size {
			if !slices.Equal(sums[rank], sums[0]) {
				t.Errorf("ranks 0 and %d of %d have different bits", rank, size)
			}
			var terms []float32
			for call, n := range lengths {
				terms = append(terms, noise(n, call, rank)...)
			}
			for i, term := range terms {
				want[i] += float64(term)
			}
		}
		for i, got := range sums[0] {
			if math.Abs(float64(got)-want[i]) > 1e-6 {
				t.Fatalf("%d ranks: value %d is %v, want %v", size, i, got, want[i])
			}
		}
	}
}

func TestAllToAll(t *testing.T) {
	const size = 4
	must(t, together(t.Context(), t, size, func(m member) error {
		for call := range 30 {
			// Many are empty, so that some ranks run ahead of others.
			message := func(from, to int) []float32 {
				n := []int{0, 0, 1, 333, 70_000}[rand.New(rand.NewPCG(uint64(call), uint64(from*size+to))).IntN(5)]
				return noise(n, call, from*size+to)
			}
			var receive, send []device.Tensor
			for peer := range size {
				send, receive = append(send, m.tensor(message(m.rank, peer))), append(receive, m.tensor(make([]float32, len(message(peer, m.rank)))))
			}
			if err := m.AllToAll(receive, send); err != nil {
				return err
			}
			for peer, tensor := range receive {
				if got, _ := device.Floats(m.Device, tensor); !slices.Equal(got, message(peer, m.rank)) {
					return fmt.Errorf("call %d: rank %d got the wrong values from rank %d", call, m.rank, peer)
				}
			}
		}
		if got, err := m.mesh.Broadcast(fmt.Append(nil, "from ", m.rank)); string(got) != "from 0" {
			return fmt.Errorf("the broadcast gave %q, %v", got, err)
		}
		return nil
	}))
}

func TestAGroupEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	must(t, together(ctx, t, 2, func(m member) error {
		if m.rank == 1 { // it waits until the other is in the collective, and never joins it
			for m.mesh.peers[0].arrived == 0 {
				if _, err := m.mesh.next(); err != nil {
					return err
				}
			}
			cancel()
			return nil
		}
		for _, err := range []error{m.AllReduce(m.tensor(noise(10, 0, 0))), m.Wait()} {
			if !errors.Is(err, context.Canceled) {
				return fmt.Errorf("got %v, want the context's error", err)
			}
		}
		return nil
	}))
}

// BenchmarkAllReduce sums a gradient of the paper's size.
func BenchmarkAllReduce(b *testing.B) {
	const values = 10_300_000
	for _, size := range []int{2, 4} {
		b.Run(fmt.Sprint("ranks=", size), func(b *testing.B) {
			b.SetBytes(4 * values)
			must(b, together(b.Context(), b, size, func(m member) error {
				tensor := m.tensor(make([]float32, values))
				if m.AllReduce(tensor); m.rank == 0 {
					b.ResetTimer()
				}
				for range b.N {
					m.AllReduce(tensor)
				}
				return m.Wait()
			}))
		})
	}
}
