// Command ndl-worker lends a machine's GPUs, or its CPU, to the run of an ndl-coord.
package main

import (
	"context"
	"log"
	"time"

	"github.com/spf13/cobra"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/lend"
	"github.com/ndlora/ndl/worker"
)

type options struct {
	devices     lend.Devices
	coordinator cluster.Address
	advertise   string
	model       cli.Model
	wait        time.Duration
	keep        bool
}

func main() {
	o := options{coordinator: cluster.DefaultAddress}
	cmd := &cobra.Command{
		Use:   "ndl-worker",
		Short: "Lend this machine's GPUs, or its CPU, to a run of ndl-coord",
		Long: `A worker may join and leave at any time. It gets the settings, the rows and, if it lacks
it, the model from the coordinator. It exits with 0 when the run is done, and only then.

On another machine, or as another user, set NDL_TOKEN to what ndl-coord token prints.`,
		Example: `  ndl-worker --gpus 0-3
  ndl-worker --cpu --coordinator 10.0.0.1:7420`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.devices.Flags(flags)
	flags.Var(&o.coordinator, "coordinator", "where the coordinator listens")
	flags.StringVar(&o.advertise, "advertise", "", "the `host` under which other workers reach this one (default the address that leads to the coordinator)")
	flags.StringVar(&o.model.Name, "model", "", "this machine's copy of the run's model: a `folder` or hub name (default the coordinator's)")
	flags.DurationVar(&o.wait, "wait", 10*time.Minute, "how long to wait for an absent coordinator")
	flags.BoolVar(&o.keep, "keep", false, "when the run is done, wait for the next one, as ndl sweep needs")
	cli.Main(cmd)
}

func (o *options) run(ctx context.Context) error {
	cli.OutliveLog()
	w, err := o.devices.Worker()
	if err != nil {
		return err
	}
	log.SetFlags(log.Ltime)
	w.Coordinator, w.Advertise, w.Wait, w.Keep = o.coordinator, o.advertise, o.wait, o.keep
	w.Keys, w.Log = cluster.FindKeys, log.Printf
	if o.model.Name != "" {
		opened, err := o.model.Open(ctx)
		if err != nil {
			return err
		}
		defer opened.Close()
		if w.Fingerprint, err = opened.Fingerprint(); err != nil {
			return err
		}
		w.Model = opened.Pretrained
	}
	if err := worker.Run(ctx, w); err != nil {
		return err
	}
	log.Print("the run is done")
	return nil
}
