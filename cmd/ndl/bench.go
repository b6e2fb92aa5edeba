package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/hardware"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
	"github.com/spf13/cobra"
)

// trainBench times whole training steps on random weights and random tokens.
type trainBench struct {
	hardware hardware.Choice
	settings cli.Settings

	config, device, maxMemory, profile string
	steps, documentLen                 int
}

func benchCommand() *cobra.Command {
	var b trainBench
	train := &cobra.Command{
		Use:   "train",
		Short: "Time the training step on random weights of a real model's shape",
		Long: `Time the training step on one device, on random weights of a real model's shape.
It takes the flags of reference/peer.py and prints the same line: the median rate in data
tokens a second, the time of the first step, which is not in the median, and peak memory.`,
		Example: "  ndl bench train --batch 1 --micro-batch 1 --steps 3",
		Args:    cli.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return b.run(cmd) },
	}
	flags := train.Flags()
	flags.StringVar(&b.config, "config", "", "a model's config.json (default Qwen2.5-0.5B's shape)")
	flags.StringVar(&b.device, "device", "", "cpu, cuda or cuda:N, in place of --cpu or --gpus")
	flags.Bool("compile", false, "changes nothing: ndl is always compiled")
	flags.IntVar(&b.steps, "steps", 5, "steps to time")
	b.settings.Only(flags, "streams", "seq_len", "batch", "micro_batch", "rank", "targets", "dropout", "precision")
	flags.IntVar(&b.documentLen, "document-len", 0, "pack rows with documents of about this many tokens (default one a row)")
	flags.StringVar(&b.maxMemory, "max-memory", "", "most memory to use, such as 8GB")
	flags.StringVar(&b.profile, "cpuprofile", "", "write a CPU profile of the steps to this `file`")
	b.hardware.Flags(flags)

	bench := &cobra.Command{Use: "bench", Short: "Time ndl", Example: train.Example}
	bench.AddCommand(train)
	return bench
}

func (b *trainBench) run(cmd *cobra.Command) error {
	offer, err := b.pick(cmd)
	if err != nil {
		return err
	}
	config := cost.PaperModel()
	if b.config != "" {
		if config, err = model.ReadConfig(b.config); err != nil {
			return err
		}
	}
	if b.steps < 1 {
		return fmt.Errorf("--steps is %d: use 1 or more", b.steps)
	}
	settings, err := b.settings.Resolve(config)
	if err != nil {
		return err
	}
	// As in the peer, bt has a fixed weight, so the first step does no more than the others.
	settings.Steps, settings.BTScale, settings.BTLambda = 306, "absolute", 0.1
	layout, err := shard.Plan(config, settings, []shard.Member{shard.MemberOf("", offer.Info)}, 0)
	if err != nil {
		return err
	}

	runtime.LockOSThread()
	d, err := offer.Open(settings.Type())
	if err != nil {
		return err
	}
	defer d.Close()
	trainer, err := randomTrainer(d, config, settings, layout)
	if err != nil {
		return err
	}
	seconds, err := b.time(cmd.Context(), d, trainer, config, settings)
	if err != nil {
		return err
	}
	tenths := func(x float64) float64 { return math.Round(10*x) / 10 }
	timed := slices.Sorted(slices.Values(seconds[1:]))
	median := (timed[(len(timed)-1)/2] + timed[len(timed)/2]) / 2
	return cli.JSON(cmd.OutOrStdout(), struct {
		Rate  float64 `json:"tokens_per_s"`
		First float64 `json:"first_step_s"`
		Peak  int64   `json:"peak_bytes"`
	}{tenths(float64(settings.Batch*settings.SeqLen) / median), tenths(seconds[0]), peakBytes(offer, layout)})
}

// pick returns the first of the chosen devices, with no more memory than --max-memory.
func (b *trainBench) pick(cmd *cobra.Command) (offer device.Offer, err error) {
	switch kind, index, _ := strings.Cut(b.device, ":"); {
	case b.device == "cpu":
		err = cmd.Flags().Set("cpu", "true")
	case kind == "cuda":
		err = cmd.Flags().Set("gpus", cmp.Or(index, "0"))
	case b.device != "":
		err = fmt.Errorf("--device is %q: use cpu, cuda or cuda:N", b.device)
	}
	if err != nil {
		return offer, err
	}
	offers, err := b.hardware.Pick()
	if err != nil {
		return offer, err
	}
	if offer = offers[0]; b.maxMemory != "" {
		limit, err := humanize.ParseBytes(b.maxMemory)
		if err != nil {
			return offer, fmt.Errorf("--max-memory is %q: use a size such as 8GB", b.maxMemory)
		}
		offer.Memory = min(offer.Memory, int64(limit))
	}
	return offer, nil
}

func randomTrainer(d device.Device, c model.Config, s model.Settings, layout shard.Layout) (*shard.Trainer, error) {
	net, err := model.Load(d, model.Random(c))
	if err != nil {
		return nil, err
	}
	trainer, err := shard.NewTrainer(d, net, s)
	if err != nil {
		return nil, err
	}
	if err := trainer.Restore(model.NewState(model.NewAdapter(c, s))); err != nil {
		return nil, err
	}
	debug.FreeOSMemory()
	return trainer, trainer.Seat(layout, 0, shard.Alone(d), shard.Alone(d))
}

// time returns the seconds of the first step and of each timed one.
func (b *trainBench) time(ctx context.Context, d device.Device, t *shard.Trainer, c model.Config, s model.Settings) ([]float64, error) {
	if b.profile != "" {
		file, err := os.Create(b.profile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return nil, err
		}
		defer pprof.StopCPUProfile()
	}
	var seconds []float64
	for step := 1; step <= 1+b.steps; step++ {
		rows := b.randomRows(c, s)
		start := time.Now()
		if _, err := t.Gradient(ctx, shard.Work{Step: step, Rows: rows, Targets: packed.Targets(rows)}); err != nil {
			return nil, err
		}
		t.Apply()
		if err := d.Sync(); err != nil {
			return nil, err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return seconds, nil
}

func (b *trainBench) randomRows(c model.Config, s model.Settings) []packed.Row {
	rows := make([]packed.Row, s.Batch)
	for i := range rows {
		for range s.SeqLen + 1 {
			token := packed.Token(rand.IntN(c.Vocab))
			if b.documentLen > 0 && rand.IntN(b.documentLen) == 0 {
				token |= packed.Opens
			}
			rows[i] = append(rows[i], token)
		}
	}
	return rows
}

// peakBytes is the process's peak on a CPU, and what was allocated on a GPU, as the peer counts.
func peakBytes(offer device.Offer, layout shard.Layout) int64 {
	var usage syscall.Rusage
	if offer.Backend != "cpu" || syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return layout.Seat(0).Memory
	}
	if runtime.GOOS == "darwin" {
		return usage.Maxrss
	}
	return usage.Maxrss * 1024
}
