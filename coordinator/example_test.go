package coordinator_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/worker"
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	const dir = "../testdata/models/tiny-llama"
	pretrained, out := check(model.Open(dir)), check(os.MkdirTemp("", "run"))
	defer pretrained.Close()
	defer os.RemoveAll(out)
	keys := cluster.Token("any text of 32 characters or more").Keys

	c := check(coordinator.Start(coordinator.Options{
		Model: pretrained, ModelDir: dir, Base: model.Base{Name: dir, Fingerprint: check(pretrained.Fingerprint())},
		Settings: check(model.Resolve(pretrained.Config, []model.Choice{{Key: "seq_len", Value: "8"}, {Key: "batch", Value: "4"}})),
		Data:     newCorpus(12, 8, pretrained.Config.Vocab).open,
		Out:      out, Workers: 1, EvalEvery: 1, Listen: cluster.Address{Host: "127.0.0.1"}, Keys: check(keys()),
	}))
	ctx := context.Background()
	go worker.Run(ctx, worker.Options{Devices: []device.Offer{cpu.Offer()}, Coordinator: c.Address(), Keys: keys, Wait: time.Minute})
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(check(model.OpenAdapter(c.Adapter())).Settings.Steps, "steps")
	// Output: 3 steps
}
