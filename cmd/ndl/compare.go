package main

import (
	"fmt"
	"slices"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/results"
	"github.com/spf13/cobra"
)

func compareCommand() *cobra.Command {
	var baseline string
	cmd := &cobra.Command{
		Use:   "compare DIR...",
		Short: "Test evaluated runs against their baselines",
		Long: `Compare pairs the runs in or under the folders row by row, and prints their scores,
the changes with 95% intervals, and p before and after Holm's correction.`,
		Example: `  ndl compare results/base results/first
  ndl compare runs/table6 --baseline nd-lora`,
		Args: needFolders,
		RunE: func(cmd *cobra.Command, dirs []string) error {
			runs, err := results.Find(dirs...)
			if err != nil {
				return err
			}
			c, err := compare.Runs(runs, baseline)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(c.Runs, func(e *compare.Entry) bool { return len(e.Changes) > 0 }) {
				return fmt.Errorf("no run shares a task with its baseline (runs found: %d): name at least two that were evaluated on the same task", len(runs))
			}
			return printAnalysis(cmd, c, report.Comparison(c)...)
		},
	}
	baselineFlag(cmd, &baseline)
	analysisFlags(cmd)
	return cmd
}

func needFolders(cmd *cobra.Command, dirs []string) error {
	if len(dirs) == 0 {
		return fmt.Errorf("name a folder of results: %s", cmd.UseLine())
	}
	return nil
}

func baselineFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "baseline", "",
		"the `run` that all are tested against (default: the single-stream run of the same total rank, else the first such run, else the first)")
}

// analysisFlags adds what printAnalysis reads.
func analysisFlags(cmd *cobra.Command) { cmd.Flags().Bool("json", false, "print JSON") }

// printAnalysis prints tables or, with --json, the value that they were made from.
func printAnalysis(cmd *cobra.Command, value any, tables ...report.Table) error {
	out := cmd.OutOrStdout()
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return cli.JSON(out, value)
	}
	for i, t := range tables {
		if i > 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintf(out, "%s\n\n", t.Title)
		if err := cli.Table(out, t.Strings()); err != nil {
			return err
		}
		if len(t.Notes) > 0 {
			fmt.Fprintln(out)
		}
		for _, note := range t.Notes {
			fmt.Fprintln(out, report.Line(note))
		}
	}
	return nil
}
