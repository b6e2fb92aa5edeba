package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/hardware"
	"github.com/ndlora/ndl/eval"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/model"
	"github.com/spf13/cobra"
)

// evaluation is what eval, diversity and corrupt share: a model, hardware and tasks.
type evaluation struct {
	model     cli.Model
	hardware  hardware.Choice
	precision cli.Precision
	tasks     []string
	rows      task.Options
	maxLength int

	*eval.Evaluator
	opened *cli.Opened
}

func (v *evaluation) flags(cmd *cobra.Command, tasks ...string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	v.model.Flags(flags)
	flags.StringSliceVar(&v.tasks, "tasks", tasks, "built-in tasks, all, or .yaml files of your own")
	flags.StringVar(&v.rows.DataDir, "data-dir", "", "read the tasks' rows from this `folder`, and not from the hub")
	flags.IntVar(&v.rows.Limit, "limit", 0, "take only the first `N` rows of each task (default all)")
	flags.Int64Var(&v.rows.Seed, "seed", 42, "draws the few-shot examples")
	flags.IntVar(&v.maxLength, "max-length", 0, "the window in `tokens`; longer prompts are cut from the left (default the model's)")
	v.precision.Flags(flags)
	v.hardware.Flags(flags)
	analysisFlags(cmd)
	cmd.Args = cli.NoArgs
	cmd.RegisterFlagCompletionFunc("tasks", cobra.FixedCompletions(task.Names(task.Builtin()), cobra.ShellCompDirectiveDefault))
}

// open checks the tasks' names before it fetches the model, and reads the model's headers before
// it fetches their rows, so that a mistake shows early. Unless it fails, call close.
func (v *evaluation) open(ctx context.Context, needStreams bool) ([]*task.Task, error) {
	offers, err := v.hardware.Pick()
	if err != nil {
		return nil, err
	}
	var definitions []*task.Definition
	if v.tasks != nil {
		if definitions, err = task.Select(v.tasks); err != nil {
			return nil, err
		}
	}
	o := eval.Options{Devices: offers, Precision: v.precision.Type(), MaxLength: v.maxLength, Progress: cli.Progress()}
	if v.opened, o.Adapter, err = v.model.OpenOne(ctx); err != nil {
		return nil, err
	}
	if o.Base = v.opened.Pretrained; needStreams && model.SettingsOf(o.Adapter).Streams == 1 {
		err = eval.ErrOneStream
	} else {
		v.Evaluator, err = eval.New(v.opened.Dir, o)
	}
	var tasks []*task.Task
	if err == nil {
		tasks, err = v.load(ctx, definitions)
	}
	if err != nil {
		v.opened.Close()
	}
	return tasks, err
}

func (v *evaluation) load(ctx context.Context, definitions []*task.Definition) (tasks []*task.Task, err error) {
	if v.rows.Limit < 0 {
		return nil, fmt.Errorf("--limit is %d: use 1 or more, or leave it out", v.rows.Limit)
	}
	tasks, v.rows.Progress = make([]*task.Task, len(definitions)), cli.Progress()
	for i := 0; err == nil && i < len(tasks); i++ {
		tasks[i], err = definitions[i].Load(ctx, v.rows)
	}
	return tasks, err
}

func (v *evaluation) close() {
	v.Evaluator.Close()
	v.opened.Close()
}

func (v *evaluation) setup() (results.Setup, error) {
	setup, err := v.Setup()
	setup.Model, setup.Adapter = v.opened.Name, strings.Join(v.model.Adapters, "")
	setup.Seed, setup.Limit = v.rows.Seed, v.rows.Limit
	return setup, err
}

func evalCommand() *cobra.Command {
	var v evaluation
	var out string
	var show bool
	cmd := &cobra.Command{
		Use:   "eval",
		Short: "Score a model on the paper's benchmarks, or on your own",
		Long: `Score a model on the paper's twelve benchmarks, or on tasks of your own, with 95% intervals.
--out gets the scores and a record of each sample. The same command resumes, and more tasks can be added later.

Tasks: ` + strings.Join(task.Names(task.Builtin()), ", ") + ".",
		Example: `  ndl eval --model Qwen/Qwen2.5-0.5B --out results/base
  ndl eval --adapter runs/first --tasks memo_trap,capitals.yaml --limit 200 --out results/first`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if show {
				return v.show(cmd)
			}
			return v.evaluate(cmd, out)
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "the `folder` for the results")
	v.flags(cmd, "all")
	cmd.Flags().BoolVar(&show, "show", false, "print each row's prompt, choices and answers as JSON, and run no model")
	return cmd
}

func (v *evaluation) show(cmd *cobra.Command) error {
	definitions, err := task.Select(v.tasks)
	if err != nil {
		return err
	}
	tasks, err := v.load(cmd.Context(), definitions)
	if err != nil {
		return err
	}
	for _, t := range tasks {
		for i, item := range t.Items {
			row := map[string]any{"task": t.Name, "index": i, "prompt": item.Lead + t.Text(item), "choices": item.Choices, "answers": item.Answers}
			if err := cli.JSON(cmd.OutOrStdout(), row); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *evaluation) evaluate(cmd *cobra.Command, out string) error {
	if out == "" {
		return errors.New("there is no folder for the results: pass --out")
	}
	tasks, err := v.open(cmd.Context(), false)
	if err != nil {
		return err
	}
	defer v.close()
	if err := eval.Fits(tasks, v.MaxLength); err != nil {
		return err
	}
	setup, err := v.setup()
	if err != nil {
		return err
	}
	folder, err := results.Create(out, setup)
	if err != nil {
		return err
	}
	defer folder.Close()
	scores, err := v.Run(cmd.Context(), folder, tasks)
	if err != nil && cmd.Context().Err() != nil {
		return fmt.Errorf("interrupted: the same command resumes from %s", out)
	} else if err != nil {
		return err
	}
	for _, t := range scores {
		if t.Truncated > 0 {
			fmt.Fprintf(os.Stderr, "%s: %d of %d prompts were cut from the left to fit the window of %d tokens\n", t.Name, t.Truncated, t.N, v.MaxLength)
		}
	}
	return printAnalysis(cmd, scoresJSON(scores), scoreTables(scores)...)
}

// scoresJSON puts each task's score under its metric's name, as lm-evaluation-harness does.
func scoresJSON(scores []results.Task) any {
	tasks := map[string]any{}
	for _, t := range scores {
		entry := map[string]any{t.Metric: t.Score.Value, "n": t.N, "interval": t.Score.Interval, "shots": t.Shots, "truncated": t.Truncated}
		if t.Diversity != nil {
			entry["diversity"] = *t.Diversity
		}
		if _, judged := t.Extra[eval.ShareRead]; judged {
			entry[eval.AccRead] = nil // unless some reply could be read
		}
		for key, value := range t.Extra {
			entry[key] = value
		}
		tasks[t.Name] = entry
	}
	return map[string]any{"tasks": tasks}
}

func scoreTables(scores []results.Task) []report.Table {
	all := report.Table{
		Title:  "Scores",
		Header: []string{"Task", "Metric", "Score", "95% interval", "N", "Cut", "D", "AUROC disagreement", "AUROC probability"},
		Notes:  []string{"An AUROC above 0.5 means that wrong answers come with more disagreement among the streams, or with less probability."},
	}
	judges := report.Table{
		Title:  "Yes or No",
		Header: []string{"Task", "Replies read", "Yes", "Accuracy if read", "Accuracy of the likelier"},
		Notes:  []string{"A reply that cannot be read is wrong, so a higher score may only mean that more could be read."},
	}
	for _, t := range scores {
		figures := map[string]float64{}
		maps.Copy(figures, t.Extra)
		if t.Diversity != nil {
			figures["D"] = *t.Diversity
		}
		show := func(key string) string {
			if value, ok := figures[key]; ok {
				return fmt.Sprintf("%.3f", value)
			}
			return "-"
		}
		interval := "-"
		if i := t.Score.Interval; i != nil {
			interval = fmt.Sprintf("%.3f to %.3f", i.Low, i.High)
		}
		all.Rows = append(all.Rows, cells(t.Name, t.Metric, fmt.Sprintf("%.3f", t.Score.Value), interval, t.N, t.Truncated,
			show("D"), show(results.DisagreementAUROC), show(results.ProbabilityAUROC)))
		if _, judged := t.Extra[eval.ShareRead]; judged {
			judges.Rows = append(judges.Rows, cells(t.Name, show(eval.ShareRead), show(eval.ShareYes), show(eval.AccRead), show(eval.AccLikelier)))
		}
	}
	if judges.Rows == nil {
		return []report.Table{all}
	}
	return []report.Table{all, judges}
}

func cells(values ...any) []report.Cell {
	row := make([]report.Cell, len(values))
	for i, value := range values {
		row[i].Text = fmt.Sprint(value)
	}
	return row
}
