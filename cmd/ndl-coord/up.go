package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/lend"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/data"
	"github.com/ndlora/ndl/worker"
)

type up struct {
	run      coordinator.Options
	model    cli.Model
	settings cli.Settings
	data     data.Options
	heldOut  []string
	local    bool
	devices  lend.Devices
	display  display
}

func upCommand() *cobra.Command {
	u := &up{run: coordinator.Options{Listen: cluster.DefaultAddress}}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a run, or go on with one",
		Long: `Up prepares the data, waits for workers and trains. With no flags it is the paper's run.
The same command with the same --out goes on where the run stopped. It prints the adapter's
folder and exits with 0 when the run is done, and only then.`,
		Example: `  ndl-coord up --local --model HuggingFaceTB/SmolLM2-135M --data notes.txt --out runs/notes
  ndl-coord up --listen 10.0.0.1:7420 --workers 4 --preset parscale`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return u.execute(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&u.model.Name, "model", defaultModel, "a model's folder or hub `name`")
	flags.StringArrayVar(&u.data.Sources, "data", []string{"pile"}, "a `source`: a file, folder, glob, hub data set or pile; may be repeated")
	flags.StringVar(&u.data.TextField, "text-field", "", "the `field` that holds a document (default found from each record)")
	flags.BoolVar(&u.data.DropLongChats, "drop-long-chats", false, "leave out, and count, chats that do not fit a row")
	flags.StringVar(&u.run.Out, "out", "", "the run's `folder` (default under runs/, named from the settings)")
	flags.StringVar(&u.run.InitAdapter, "init-adapter", "", "the adapter to start from: a safetensors `file` or an adapter's folder")
	flags.StringArrayVar(&u.heldOut, "eval-data", nil, "a `source` of held-out data, whose loss goes to eval.jsonl; may be repeated")
	flags.IntVar(&u.run.EvalEvery, "eval-every", 50, "`steps` between evaluations of --eval-data")
	flags.IntVar(&u.run.CheckpointEvery, "checkpoint-every", 0, "`steps` between checkpoints (default every 30 s)")
	flags.BoolVar(&u.local, "local", false, "run a worker in this process")
	u.devices.Flags(flags)
	flags.IntVar(&u.run.Workers, "workers", 1, "how many worker processes to wait for at the first start")
	streamGroupsFlag(flags, &u.run.StreamGroups)
	flags.Var(&u.run.Listen, "listen", "where to listen; gossip and the status page take the next two ports, and port 0 takes any that are free")
	flags.StringVar(&u.run.Advertise, "advertise", "", "the `host` under which workers reach this machine (default that of --listen)")
	u.settings.Flags(flags)
	return cmd
}

func streamGroupsFlag(flags *pflag.FlagSet, groups *int) {
	flags.IntVar(groups, "stream-groups", 0, "how many devices share each micro-batch's streams (default the planner's choice)")
}

func (u *up) execute(cmd *cobra.Command) error {
	cli.OutliveLog()
	local, err := u.localWorker(cmd.Flags())
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("eval-every") && len(u.heldOut) == 0 {
		return cluster.Permanent(errors.New("--eval-every has nothing to evaluate: add --eval-data"))
	}
	opened, err := u.model.Open(cmd.Context())
	if err != nil {
		return err
	}
	defer opened.Close()
	if err := u.describe(opened); err != nil {
		return err
	}
	follow, err := u.monitor()
	if err != nil {
		return err
	}
	c, err := coordinator.Start(u.run)
	if errors.Is(err, syscall.EADDRINUSE) && u.local && !cmd.Flags().Changed("listen") {
		u.run.Listen.Port = 0
		c, err = coordinator.Start(u.run)
	}
	if err != nil {
		return err
	}
	u.display.greet(u.run, c.Address(), u.local)
	follow(c)

	ctx, stop := context.WithCancelCause(cmd.Context())
	defer stop(nil)
	if u.local {
		defer u.work(local, c.Address(), stop)()
	}
	err = c.Run(ctx)
	u.display.finish()
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), c.Adapter())
	}
	return err
}

func (u *up) localWorker(flags *pflag.FlagSet) (worker.Options, error) {
	if u.local {
		return u.devices.Worker()
	}
	for _, name := range lend.FlagNames {
		if flags.Changed(name) {
			return worker.Options{}, cluster.Permanent(fmt.Errorf("--%s is for a worker: add --local, or pass it to ndl-worker", name))
		}
	}
	return worker.Options{}, nil
}

// work starts the local worker, and returns the function that ends it. No signal reaches it,
// since the coordinator needs it in order to save.
func (u *up) work(o worker.Options, at cluster.Address, fail context.CancelCauseFunc) (end func()) {
	o.Coordinator, o.Advertise, o.Wait = at, u.run.Advertise, time.Minute
	o.Model, o.Fingerprint = u.run.Model, u.run.Base.Fingerprint
	o.Keys = func() (*cluster.Keys, error) { return u.run.Keys, nil }
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := worker.Run(ctx, o); err != nil {
			fail(err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// describe fills in the coordinator's options.
func (u *up) describe(opened *cli.Opened) (err error) {
	o := &u.run
	o.Model, o.Build, o.Data, o.Watcher = opened.Pretrained, cli.Version(), u.openData, &u.display
	if o.Settings, err = u.settings.Resolve(opened.Config); err != nil {
		return cluster.Permanent(err)
	}
	if o.ModelDir, err = filepath.Abs(opened.Dir); err != nil {
		return err
	}
	o.Base.Name = absolute(opened.Name)
	if o.Base.Fingerprint, err = opened.Fingerprint(); err != nil {
		return err
	}
	if o.Out == "" {
		o.Out = u.defaultOut()
	}
	token, err := cluster.MakeToken()
	if err != nil {
		return err
	}
	o.Keys, err = token.Keys()
	return err
}

// absolute gives the absolute path of a file that exists, and any other name as it is.
func absolute(name string) string {
	if _, err := os.Stat(name); err == nil {
		if path, err := filepath.Abs(name); err == nil {
			return path
		}
	}
	return name
}

// defaultOut is the same folder for the same command, and another for any other.
func (u *up) defaultOut() string {
	o, sum := u.run, sha256.New()
	fmt.Fprintf(sum, "%v %s %q %q %t", o.Settings, o.Base.Fingerprint, absolute(o.InitAdapter), u.data.TextField, u.data.DropLongChats)
	for _, sources := range [][]string{u.data.Sources, u.heldOut} {
		for _, source := range sources {
			fmt.Fprintf(sum, " %q", absolute(source))
		}
		fmt.Fprintln(sum)
	}
	return filepath.Join("runs", fmt.Sprintf("%s-p%d-r%d-%.4x", filepath.Base(o.Base.Name), o.Settings.Streams, o.Settings.Rank, sum.Sum(nil)))
}

// openData leaves the corpora open until the process ends.
func (u *up) openData(ctx context.Context) (train, heldOut coordinator.Corpus, err error) {
	o, s := u.data, u.run.Settings
	o.Model, o.Vocab, o.SeqLen, o.Progress = u.run.ModelDir, u.run.Model.Config.Vocab, s.SeqLen, cli.Progress()
	o.Rows, o.Seed, o.Shuffle = s.RowsWanted(), uint64(s.Seed), s.Shuffle
	corpus, err := openCorpus(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	if s, err := s.Fit(corpus.Len()); err == nil {
		u.display.line("data: %s", corpus.Summary(s.Steps*s.Batch))
	}
	if len(u.heldOut) > 0 {
		o.Sources, o.Rows, o.Shuffle = u.heldOut, 0, false
		if heldOut, err = openCorpus(ctx, o); err != nil {
			return nil, nil, fmt.Errorf("--eval-data: %w", err)
		}
	}
	return corpus, heldOut, nil
}

// openCorpus takes a fault in local files for one that a restart would meet again, unless it is the disk's.
func openCorpus(ctx context.Context, o data.Options) (*data.Corpus, error) {
	corpus, err := data.Open(ctx, o)
	errno, ofSystem := errors.AsType[syscall.Errno](err)
	if err != nil && (!ofSystem || errno == syscall.ENOENT) && !slices.ContainsFunc(o.Sources, data.OnHub) {
		err = cluster.Permanent(err)
	}
	return corpus, err
}
