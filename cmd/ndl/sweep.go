package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ndlora/ndl/cmd/internal/hardware"
	"github.com/ndlora/ndl/eval"
	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/sweep"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/model"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type sweepOptions struct {
	out, model string
	data, set  []string
	dryRun     bool
}

// The flags that a sweep hands on as they are.
var (
	sweepEvalFlags     = []string{"tasks", "limit", "data-dir"}
	sweepHardwareFlags = []string{"cpu", "gpus"}
	sweepClusterFlags  = []string{"workers", "listen", "advertise"}
)

func sweepCommand() *cobra.Command {
	var o sweepOptions
	cmd := &cobra.Command{
		Use:   "sweep FILE",
		Short: "Train and evaluate a grid of runs, and report on them",
		Long: `Sweep runs ndl-coord up and then ndl eval for each run of a YAML file, and ends with a
comparison and a report. Run again, it skips what is done and resumes the rest.

Training takes place on this machine or, with --workers, on workers started with
ndl-worker --keep. Evaluation takes place on this machine. Flags win over the file.`,
		Example: `  ndl sweep sweeps/small.yaml
  ndl sweep sweeps/table4.yaml --set tokens=2M --limit 500 --dry-run
  ndl sweep sweeps/streams.yaml --workers 4 --listen 10.0.0.1:7420`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one sweep's file: ndl sweep FILE")
			}
			return o.run(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.out, "out", "", "the sweep's `folder` (default runs/ and the file's name)")
	flags.BoolVar(&o.dryRun, "dry-run", false, "check the file and list its runs, and start nothing")
	flags.StringVar(&o.model, "model", "", "a model's folder or hub name")
	flags.StringArrayVar(&o.data, "data", nil, "the `source` to train on; may be repeated")
	flags.StringArrayVar(&o.set, "set", nil, "a setting of every run, as `key=value`; may be repeated")
	flags.String("tasks", "", "the tasks to evaluate, with commas between")
	flags.Int("limit", 0, "evaluate the first so many rows of each task")
	flags.String("data-dir", "", "the `folder` that holds the tasks' rows")
	new(hardware.Choice).Flags(flags)
	flags.Int("workers", 0, "train on a cluster, once so many workers have joined")
	flags.String("listen", "", "the coordinator's `address`")
	flags.String("advertise", "", "the `address` at which workers reach the coordinator")
	analysisFlags(cmd)
	return cmd
}

func (o *sweepOptions) run(cmd *cobra.Command, path string) error {
	o.out = cmp.Or(o.out, filepath.Join("runs", strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))))
	jobs, err := o.plan(cmd, path)
	if err != nil {
		return err
	}
	if o.dryRun {
		return printJobs(cmd, jobs)
	}
	commands, err := o.commands(cmd)
	if err != nil {
		return err
	}
	var dirs []string
	for i, job := range jobs {
		fmt.Fprintf(cmd.ErrOrStderr(), "Run %d of %d, %s: %s\n", i+1, len(jobs), job.Name, job.State())
		if err := job.Do(cmd.Context(), commands); err != nil && cmd.Context().Err() != nil {
			return fmt.Errorf("%w: the same command resumes the sweep", err)
		} else if err != nil {
			return fmt.Errorf("%w: mend the cause above, and sweep again; what is done is kept", err)
		}
		dirs = append(dirs, job.EvalDir())
	}
	return o.conclude(cmd, dirs)
}

func (o *sweepOptions) plan(cmd *cobra.Command, path string) ([]*sweep.Job, error) {
	s, err := sweep.Read(path)
	if err != nil {
		return nil, err
	}
	if s.Model = cmp.Or(o.model, s.Model); len(o.data) > 0 {
		s.Data = o.data
	}
	if s.Model == "" || len(s.Data) == 0 {
		return nil, fmt.Errorf("%s needs both model and data: add them, or pass --model and --data", path)
	}
	s.OverrideEval(givenFlags(cmd.Flags(), sweepEvalFlags))
	var overrides []model.Choice
	for _, pair := range o.set {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--set %s has no value: write --set %[1]s=VALUE", pair)
		}
		overrides = append(overrides, model.Choice{Key: key, Value: value, Where: "--set " + pair})
	}
	config, err := modelShape(cmd.Context(), s.Model)
	if err != nil {
		return nil, err
	}
	jobs, err := s.Plan(config, o.out, overrides)
	if err != nil {
		return nil, err
	}
	training := !o.dryRun && slices.ContainsFunc(jobs, func(j *sweep.Job) bool { return !j.Trained })
	return jobs, checkEval(cmd.Context(), config, s.Eval, training)
}

// checkEval finds now what ndl eval would refuse only after the first training.
func checkEval(ctx context.Context, config model.Config, choices []model.Choice, readRows bool) error {
	var v evaluation
	probe := &cobra.Command{}
	v.flags(probe, "all")
	keys := []string{"tasks", "data_dir", "limit", "seed", "max_length", "precision"}
	seen := map[string]bool{}
	for _, c := range choices {
		switch key := sweep.Spelling(c.Key); {
		case !slices.Contains(keys, key):
			return fmt.Errorf("%s: eval has no key %q: use some of %s", c.Where, c.Key, strings.Join(keys, ", "))
		case seen[key]:
			return fmt.Errorf("%s: %s is given twice: keep one", c.Where, key)
		default:
			seen[key] = true
		}
		if err := probe.ParseFlags(sweep.Flags(c)); err != nil {
			return fmt.Errorf("%s: %w", c.Where, err)
		}
	}
	definitions, err := task.Select(v.tasks)
	if err != nil {
		return err
	}
	window, err := eval.Window(config, v.maxLength)
	if err != nil || !readRows {
		return err
	}
	tasks, err := v.load(ctx, definitions)
	if err != nil {
		return err
	}
	return eval.Fits(tasks, window)
}

func givenFlags(flags *pflag.FlagSet, names []string) []model.Choice {
	var choices []model.Choice
	for _, name := range names {
		if f := flags.Lookup(name); f.Changed {
			choices = append(choices, model.Choice{Key: name, Value: f.Value.String(), Where: "--" + name})
		}
	}
	return choices
}

func printJobs(cmd *cobra.Command, jobs []*sweep.Job) error {
	t := report.Table{Title: "Runs", Header: []string{"Run", "P", "Rank", "Trainable", "State"}}
	for _, job := range jobs {
		t.Rows = append(t.Rows, cells(job.Name, job.Settings.Streams, job.Settings.Rank, job.Trainable, job.State()))
	}
	return printAnalysis(cmd, map[string]any{"runs": jobs}, t)
}

func (o *sweepOptions) commands(cmd *cobra.Command) (sweep.Commands, error) {
	self, err := os.Executable()
	if err != nil {
		return sweep.Commands{}, err
	}
	coordinator, err := exec.LookPath(filepath.Join(filepath.Dir(self), "ndl-coord"))
	if err != nil {
		return sweep.Commands{}, fmt.Errorf("a sweep needs ndl-coord beside %s: install both into one folder", self)
	}
	here := sweep.Flags(givenFlags(cmd.Flags(), sweepHardwareFlags)...)
	train := append([]string{coordinator, "up"}, sweep.Flags(givenFlags(cmd.Flags(), sweepClusterFlags)...)...)
	if !cmd.Flags().Changed("workers") {
		train = slices.Concat(train, []string{"--local"}, here)
	}
	return sweep.Commands{Train: train, Eval: append([]string{self, "eval"}, here...), Log: cmd.ErrOrStderr()}, nil
}

func (o *sweepOptions) conclude(cmd *cobra.Command, dirs []string) error {
	runs, err := results.Find(dirs...)
	if err != nil {
		return err
	}
	c, err := compare.Runs(runs, "")
	if err != nil {
		return err
	}
	if err := printAnalysis(cmd, c, report.Comparison(c)...); err != nil {
		return err
	}
	page, err := writeReport(o.out, "", "")
	if err == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "The report is", page)
	}
	return err
}
