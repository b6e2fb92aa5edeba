package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/lend"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

const maxPlannedDevices = 4096

type plan struct {
	model         string
	settings      cli.Settings
	here          lend.Devices
	streamGroups  int
	devices       int
	perNode       int
	memory        lend.Bytes
	speed         float64
	link, network lend.Bytes
	pause         time.Duration
	asJSON        bool
}

// planned is what plan prints.
type planned struct {
	Settings  model.Settings       `json:"settings"`
	Trainable int                  `json:"trainable"`
	Workers   []coordinator.Worker `json:"workers"`
	Forecast  *forecast            `json:"forecast,omitempty"`
}

type forecast struct {
	TokensPerSecond float64 `json:"tokens_per_s"`
	Efficiency      float64 `json:"efficiency"` // the share of all devices' own speeds
}

func planCommand() *cobra.Command {
	p := &plan{memory: 80 * humanize.GByte, link: 450 * humanize.GByte, network: 50 * humanize.GByte}
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show the layout, memory and traffic that a run would have",
		Long: `Plan needs neither weights nor data. It plans for this machine or, with --devices,
for GPUs that you describe. With --speed it also forecasts the run's speed. Every byte
crosses its link at full rate, with no latency, beside the work that a real step overlaps
it with; then the step waits for the coordinator.`,
		Example: `  ndl-coord plan --max-memory 8GB
  ndl-coord plan --model Qwen/Qwen2.5-7B --devices 32 --memory 80GB --speed 5000`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return p.execute(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&p.model, "model", defaultModel, "a model's folder or hub `name`")
	p.here.Flags(flags)
	flags.IntVar(&p.devices, "devices", 0, "plan for so many GPUs, and not for this machine")
	flags.IntVar(&p.perNode, "per-node", 8, "how many of --devices each machine has")
	flags.Var(&p.memory, "memory", "the free memory of each of --devices")
	flags.Float64Var(&p.speed, "speed", 0, "`tokens` a second of one device alone, as ndl bench train measures them")
	flags.Var(&p.link, "link", "what a device can send in a second within its machine")
	flags.Var(&p.network, "network", "what a device can send in a second to other machines")
	flags.DurationVar(&p.pause, "pause", time.Millisecond, "how long each step waits for the coordinator to commit it")
	streamGroupsFlag(flags, &p.streamGroups)
	flags.BoolVar(&p.asJSON, "json", false, "print JSON")
	p.settings.Flags(flags)
	return cmd
}

func (p *plan) execute(cmd *cobra.Command) error {
	workers, err := p.machines(cmd)
	if err != nil {
		return err
	}
	dir, err := hub.Tokenizer(cmd.Context(), p.model, cli.Progress())
	if err != nil {
		return err
	}
	config, err := model.ReadConfig(filepath.Join(dir, "config.json"))
	if err != nil {
		return err
	}
	settings, err := p.settings.Resolve(config)
	if err != nil {
		return err
	}
	var members []shard.Member
	var devices []*coordinator.Device
	for _, w := range workers {
		for i, d := range w.Devices {
			members, devices = append(members, shard.MemberOf(w.Node, d.Info)), append(devices, &w.Devices[i])
		}
	}
	layout, err := shard.Plan(config, settings, members, p.streamGroups)
	if err != nil {
		return err
	}
	for rank := range layout.Ranks() {
		d := devices[layout.Seat(rank).Member]
		d.State, d.Place = "seated", coordinator.PlaceOf(layout, rank)
	}
	result := planned{Settings: settings, Trainable: model.Trainable(config, settings), Workers: workers}
	if p.speed > 0 {
		result.Forecast = p.forecast(config, settings, layout, members)
	}
	if p.asJSON {
		return cli.JSON(cmd.OutOrStdout(), result)
	}
	return result.print(cmd.OutOrStdout())
}

// machines lists the devices to plan for, all as spares.
func (p *plan) machines(cmd *cobra.Command) ([]coordinator.Worker, error) {
	given := cmd.Flags().Changed
	switch {
	case p.speed < 0 || !model.Finite(p.speed):
		return nil, fmt.Errorf("--speed is %v: give tokens a second", p.speed)
	case p.pause < 0:
		return nil, fmt.Errorf("--pause is %v: give 0 or more, such as 1ms", p.pause)
	case !given("devices") && (given("memory") || given("per-node")):
		return nil, errors.New("--memory and --per-node describe --devices: add that, or use --max-memory for this machine")
	case !given("devices"):
		o, err := p.here.Worker()
		here := coordinator.Worker{Name: "this machine"}
		for _, offer := range o.Devices {
			offer.Memory = min(offer.Memory, cmp.Or(o.MaxMemory, offer.Memory))
			here.Devices = append(here.Devices, coordinator.Device{Info: offer.Info, State: "spare"})
		}
		return []coordinator.Worker{here}, err
	case slices.ContainsFunc(lend.FlagNames, given):
		return nil, errors.New("--gpus, --cpu and --max-memory are about this machine: leave them out, and give --devices its --memory")
	case p.devices < 1 || p.devices > maxPlannedDevices || p.perNode < 1:
		return nil, fmt.Errorf("--devices takes 1 to %d, and --per-node 1 or more", maxPlannedDevices)
	}
	var workers []coordinator.Worker
	for i := range p.devices {
		if i%p.perNode == 0 {
			name := fmt.Sprintf("node%d", len(workers))
			workers = append(workers, coordinator.Worker{Name: name, Node: name})
		}
		w, info := &workers[len(workers)-1], device.Info{Backend: "cuda", Index: i % p.perNode, Name: p.memory.String() + " GPU", Memory: int64(p.memory)}
		w.Devices = append(w.Devices, coordinator.Device{Info: info, State: "spare"})
	}
	return workers, nil
}

// forecast divides a token's time among the model's parts by their arithmetic.
func (p *plan) forecast(c model.Config, s model.Settings, l shard.Layout, members []shard.Member) *forecast {
	flop := cost.Count(c, s)
	rate := flop.Total * p.speed
	seconds := p.pause.Seconds() + shard.Forecast(c, s, l, members, shard.Pace{
		Blocks: (flop.Total - flop.Head - flop.Barlow) / rate, Head: flop.Head / rate, Barlow: flop.Barlow / rate,
		Link: float64(p.link), Network: float64(p.network),
	})
	speed := float64(s.Batch*s.SeqLen) / seconds
	return &forecast{speed, speed / p.speed / float64(len(members))}
}

func (p planned) print(w io.Writer) error {
	s := p.Settings
	fmt.Fprintf(w, "%s; a step is %s of %s of %d tokens\n\n",
		outline(s, p.Trainable), plural.Count(s.MicroBatches(), "micro-batch"), plural.Count(s.MicroBatch, "row"), s.SeqLen)
	if err := cli.Table(w, layoutTable(p.Workers)); err != nil || p.Forecast == nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\nforecast: %s tokens a second, %.1f%% of the devices' own speeds\n",
		humanize.Comma(int64(p.Forecast.TokensPerSecond)), 100*p.Forecast.Efficiency)
	return err
}
