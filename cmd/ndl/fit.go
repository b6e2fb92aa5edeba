package main

import (
	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/results"
	"github.com/spf13/cobra"
)

func fitCommand() *cobra.Command {
	var tasks []string
	cmd := &cobra.Command{
		Use:   "fit DIR...",
		Short: "Fit the paper's two theorems to evaluated runs",
		Long: `Fit finds C* and SNR of Theorem 1 from each run's P, D and error rate, the growth of
correlation and the best P of Theorem 2, and the slope of each task's score on D.`,
		Example: `  ndl fit runs/streams
  ndl fit runs/streams --tasks halueval_summarization`,
		Args: needFolders,
		RunE: func(cmd *cobra.Command, dirs []string) error {
			runs, err := results.Find(dirs...)
			if err != nil {
				return err
			}
			fit, err := compare.Fit(runs, tasks)
			if err != nil {
				return err
			}
			return printAnalysis(cmd, fit, report.Theory(fit)...)
		},
	}
	cmd.Flags().StringSliceVar(&tasks, "tasks", nil, "the tasks to average over (default: the hallucination tasks that all runs have)")
	analysisFlags(cmd)
	return cmd
}
