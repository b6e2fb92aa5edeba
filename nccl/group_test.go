//go:build cuda

package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cuda"
	"github.com/ndlora/ndl/internal/standin"
	"github.com/ndlora/ndl/nccl"
	"github.com/ndlora/ndl/shard"
)

var _ shard.Group = (*nccl.Group)(nil)

// rank is one GPU of a test, on its own goroutine.
type rank struct {
	device.Device
	t      *testing.T
	number int
}

// onGPUs runs body on n GPUs at once.
func onGPUs(t *testing.T, n int, body func(r rank) error) {
	offers, err := cuda.Discover()
	if err != nil {
		t.Fatal(err)
	}
	if len(offers) < n {
		t.Skipf("needs %d GPUs", n)
	}
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			runtime.LockOSThread()
			d, err := offers[i].Open(device.BF16)
			if err == nil {
				err = errors.Join(body(rank{d, t, i}), d.Close())
			}
			if err != nil {
				t.Errorf("rank %d: %v", i, err)
			}
		})
	}
	all.Wait()
}

func newID(t *testing.T) []byte {
	id, err := nccl.NewID()
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func (r rank) tensor(kind device.Type, values ...float32) (t device.Tensor) {
	if _, err := device.Allocate(r, func(a *device.Arena) { t = a.New(kind, len(values), 1) }); err != nil {
		panic(err)
	}
	r.Write(t, device.Encode(kind, values))
	return t
}

func (r rank) expect(t device.Tensor, want ...float32) {
	if got, err := device.Floats(r, t); err != nil || !slices.Equal(got, want) {
		r.t.Errorf("rank %d has %v (%v), want %v", r.number, got, err, want)
	}
}

func TestWorldAndTeams(t *testing.T) {
	worldID, teamIDs := newID(t), [][]byte{newID(t), newID(t)}
	var done sync.WaitGroup
	done.Add(4)
	onGPUs(t, 4, func(r rank) error {
		world, err := nccl.Join(t.Context(), r.Device, worldID, r.number, 4)
		if err != nil {
			return err
		}
		defer world.Close()
		team, err := nccl.Join(t.Context(), r.Device, teamIDs[r.number/2], r.number%2, 2)
		if err != nil {
			return err
		}
		defer team.Close()

		// The device's own operations come between the collectives, in order.
		x := r.tensor(device.F32, float32(r.number), 1)
		before := r.tensor(device.F32, 0, 0)
		err = team.AllReduce(x)
		r.Copy(before, x)
		err = errors.Join(err, world.AllReduce(x), world.AllReduce(x.Slice(0, 0)), world.Wait())
		r.expect(before, float32(1+r.number/2*4), 2)
		r.expect(x, 12, 8)
		done.Done()
		done.Wait()
		return err
	})
}

func TestUnevenAllToAll(t *testing.T) {
	const size = 3
	message := func(from, to int) []float32 { return slices.Repeat([]float32{float32(10*from + to)}, (from+2*to)%4) }
	id := newID(t)
	var done sync.WaitGroup
	done.Add(size)
	onGPUs(t, size, func(r rank) error {
		g, err := nccl.Join(t.Context(), r.Device, id, r.number, size)
		if err != nil {
			return err
		}
		defer g.Close()
		var send, receive []device.Tensor
		for peer := range size {
			send = append(send, r.tensor(device.BF16, message(r.number, peer)...))
			receive = append(receive, r.tensor(device.BF16, make([]float32, len(message(peer, r.number)))...))
		}
		err = errors.Join(g.AllToAll(receive, send), g.Wait())
		for peer := range size {
			r.expect(receive[peer], message(peer, r.number)...)
		}
		done.Done()
		done.Wait()
		return err
	})
}

var errRegroup = errors.New("regroup")

// expiring is a context that ends with errRegroup soon after start is called.
func expiring(t *testing.T) (ctx context.Context, start func()) {
	ctx, cancel := context.WithCancelCause(t.Context())
	return ctx, func() { time.AfterFunc(100*time.Millisecond, func() { cancel(errRegroup) }) }
}

func TestContextFreesADeviceBehindAStuckCollective(t *testing.T) {
	// With many operations the device blocks in a launch, and with none in Sync.
	for _, operations := range []int{0, 5000} {
		t.Run(fmt.Sprint(operations, " operations behind it"), func(t *testing.T) {
			first, second := newID(t), newID(t)
			ctx, start := expiring(t)
			var done sync.WaitGroup
			done.Add(2)
			onGPUs(t, 2, func(r rank) error {
				g, err := nccl.Join(ctx, r.Device, first, r.number, 2)
				if err != nil {
					return err
				}
				x := r.tensor(device.F32, 1)
				if r.number == 0 {
					start()
					err = g.AllReduce(x)
					for range operations {
						r.Add(x, x)
					}
					if err = errors.Join(err, g.Wait()); !errors.Is(err, errRegroup) {
						t.Errorf("the collective ended with %v", err)
					}
				}
				<-ctx.Done()
				if err := g.AllReduce(x); !errors.Is(err, errRegroup) {
					t.Errorf("a later call returned %v", err)
				}
				if err := errors.Join(g.Close(), g.Close()); err != nil {
					return err
				}

				if g, err = nccl.Join(t.Context(), r.Device, second, r.number, 2); err != nil {
					return err
				}
				defer g.Close()
				x = r.tensor(device.F32, 1)
				err = errors.Join(g.AllReduce(x), g.Wait())
				r.expect(x, 2)
				done.Done()
				done.Wait()
				return err
			})
		})
	}
}

func TestContextEndsAJoinThatNobodyAnswers(t *testing.T) {
	id := newID(t)
	ctx, start := expiring(t)
	onGPUs(t, 1, func(r rank) error {
		start()
		if _, err := nccl.Join(ctx, r.Device, id, 0, 2); !errors.Is(err, errRegroup) {
			return fmt.Errorf("Join returned %v", err)
		}
		if _, err := nccl.Join(t.Context(), r.Device, id[:5], 0, 2); err == nil {
			return errors.New("Join took a short id")
		}
		return nil
	})
}

func TestErrorsThatNCCLFindsEndTheWait(t *testing.T) {
	standin.Require(t)
	t.Setenv("NDL_STANDIN_REMOTE", "1")
	for name, c := range map[string]struct {
		peer func(rank, *nccl.Group)
		want string
	}{
		"a peer that leaves": {func(rank, *nccl.Group) {}, "remote process exited"},
		"another count": {func(r rank, g *nccl.Group) {
			if errors.Join(g.AllReduce(r.tensor(device.F32, 1, 2)), g.Wait()) == nil {
				t.Error("sums of different sizes succeeded")
			}
		}, "invalid usage"},
	} {
		t.Run(name, func(t *testing.T) {
			id := newID(t)
			onGPUs(t, 2, func(r rank) error {
				g, err := nccl.Join(t.Context(), r.Device, id, r.number, 2)
				if err != nil {
					return err
				}
				if r.number == 1 {
					c.peer(r, g)
				} else if err := errors.Join(g.AllReduce(r.tensor(device.F32, 1)), g.Wait()); !strings.Contains(fmt.Sprint(err), c.want) {
					t.Errorf("got %v, want %q", err, c.want)
				}
				return g.Close()
			})
		})
	}
}

func TestTheStandInRefusesTwoCollectivesAtOnce(t *testing.T) {
	standin.Require(t)
	const variable = "NDL_TEST_RACE"
	if os.Getenv(variable) == "" { // a race spoils the context, so it gets a process of its own
		child := exec.Command(os.Args[0], "-test.run", t.Name())
		child.Env = append(os.Environ(), variable+"=1")
		if out, _ := child.CombinedOutput(); !strings.Contains(string(out), "race: two streams") {
			t.Errorf("they passed unseen:\n%s", out)
		}
		return
	}
	onGPUs(t, 1, func(r rank) error {
		var groups [2]*nccl.Group
		for i := range groups {
			g, err := nccl.Join(t.Context(), r.Device, newID(t), 0, 1)
			if err != nil {
				return err
			}
			defer g.Close()
			groups[i] = g
		}
		x, y := r.tensor(device.F32, 1), r.tensor(device.F32, 1)
		r.Aside(func() { groups[0].AllReduce(x) })
		groups[1].AllReduce(y)
		return r.Sync()
	})
}
