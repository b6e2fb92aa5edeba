package coordinator_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

// BenchmarkStep times what a step of the paper's batch waits for the coordinator: from the
// moment that the ranks have the gradient until the last has its next order. The workers have
// real connections and share this process, so the time includes their side too.
func BenchmarkStep(b *testing.B) {
	for _, workers := range []int{1, 4, 16, 64, 256} {
		b.Run(fmt.Sprintf("workers=%d", workers), func(b *testing.B) {
			o := options(b, "seq_len=1024", "batch=64", "micro_batch="+fmt.Sprint(min(4, 256/workers)), "steps=1000000")
			o.Workers, o.StreamGroups, o.CheckpointEvery = workers, min(workers, 4), o.Settings.Steps
			c, err := coordinator.Start(o)
			must(b, err)
			ctx, stop := context.WithCancel(b.Context())
			ended := make(chan error)
			go func() { ended <- c.Run(ctx) }()

			var ordered sync.WaitGroup
			var all []*simulated
			ordered.Add(workers)
			for i := range workers {
				all = append(all, simulate(b, c.Address(), o.Keys, fmt.Sprint("w", i), ordered.Done))
			}
			ordered.Wait()
			var waited time.Duration
			for b.Loop() {
				time.Sleep(100 * time.Millisecond) // the step itself
				ordered.Add(workers)
				began := time.Now()
				for _, w := range all {
					w.conn.Report(w.done)
				}
				ordered.Wait()
				waited += time.Since(began)
			}
			b.ReportMetric(float64(waited)/float64(b.N), "ns/op")
			stop()
			<-ended
		})
	}
}

// simulated is a worker that computes nothing and holds no state.
type simulated struct {
	conn *cluster.Conn
	done cluster.Report // answers its last Work
}

// simulate starts a worker that answers all orders but Work, for which it calls ordered.
func simulate(t testing.TB, at cluster.Address, keys *cluster.Keys, id string, ordered func()) *simulated {
	conn, err := cluster.Dial(at, keys)
	must(t, err)
	_, orders, err := conn.Join(t.Context(), cluster.Hello{Worker: id, Node: id, Devices: []device.Info{{Backend: "cuda", Memory: 80 << 30}}})
	must(t, err)
	conn.Report(cluster.Report{Kind: cluster.Ready, Worker: id})
	w := &simulated{conn: conn}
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
				conn.Report(report)
			case o.Seat != nil:
				rank = o.Seat.Rank
				conn.Report(report)
			case o.Work != nil:
				if w.done = report; rank == 0 {
					w.done.Metrics = &shard.Metrics{Step: o.Work.Step}
				}
				ordered()
			}
		}
	}()
	return w
}
