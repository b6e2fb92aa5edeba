package coordinator_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

// BenchmarkStep times a step of the paper's batch whose workers answer at once. They have real
// connections and share this process, so the time is more than the coordinator's own.
func BenchmarkStep(b *testing.B) {
	for _, workers := range []int{1, 4, 16, 64, 256} {
		b.Run(fmt.Sprintf("workers=%d", workers), func(b *testing.B) {
			o := options(b, "seq_len=1024", "batch=64", "micro_batch="+fmt.Sprint(min(4, 256/workers)), "steps=1000000")
			recorded := make(chan struct{})
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			o.Workers, o.StreamGroups, o.CheckpointEvery = workers, min(workers, 4), o.Settings.Steps
			o.Watcher = &watcher{recorded: func(coordinator.Record) {
				select {
				case recorded <- struct{}{}:
				case <-ctx.Done():
				}
			}}
			c, err := coordinator.Start(o)
			must(b, err)
			ended := make(chan error)
			go func() { ended <- c.Run(ctx) }()
			for i := range workers {
				simulate(b, c.Address(), o.Keys, fmt.Sprint("w", i))
			}
			<-recorded
			for b.Loop() {
				<-recorded
			}
			stop()
			<-ended
		})
	}
}

// simulate starts a worker that computes nothing and holds no state.
func simulate(t testing.TB, at cluster.Address, keys *cluster.Keys, id string) {
	conn, err := cluster.Dial(at, keys)
	must(t, err)
	_, orders, err := conn.Join(t.Context(), cluster.Hello{Worker: id, Node: id, Devices: []device.Info{{Backend: "cuda", Memory: 80 << 30}}})
	must(t, err)
	conn.Report(cluster.Report{Kind: cluster.Ready, Worker: id})
	go func() {
		defer conn.Close()
		rank := 0
		for o := range orders {
			report := cluster.Report{Kind: cluster.Done, Worker: id, Generation: o.Generation}
			switch {
			case o.Dismissal != nil:
				return
			case o.Halt:
				report.Kind = cluster.Halted
			case o.Seat != nil:
				rank = o.Seat.Rank
			case o.Work != nil && rank == 0:
				report.Metrics = &shard.Metrics{Step: o.Work.Step}
			}
			conn.Report(report)
		}
	}()
}
