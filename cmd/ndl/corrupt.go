package main

import (
	"fmt"
	"os"

	"github.com/ndlora/ndl/eval"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/results"
	"github.com/spf13/cobra"
)

func corruptCommand() *cobra.Command {
	var v evaluation
	var design eval.Corruption
	var out string
	cmd := &cobra.Command{
		Use:   "corrupt",
		Short: "Test whether making the streams more alike lowers the scores",
		Long: `Run the paper's corruption experiment (Table 3). At a share of positions, one stream's final state
is replaced by another's. Each seed scores rows of its own with and without that, and gives a paired
t-test; Fisher's method joins them.`,
		Example: "  ndl corrupt --adapter runs/first --out results/first",
		RunE:    func(cmd *cobra.Command, _ []string) error { return v.corrupt(cmd, design, out) },
	}
	v.flags(cmd, "halueval_summarization", "memo_trap", "truthfulqa_mc2")
	flags := cmd.Flags()
	flags.Lookup("seed").Usage = "draws the rows, the positions and the few-shot examples"
	flags.Float64Var(&design.Share, "share", 0.1, "the share of positions to corrupt")
	flags.IntVar(&design.Trials, "seeds", 4, "how many times to run the experiment")
	flags.IntVar(&design.Samples, "samples", 128, "rows for each seed")
	flags.StringVar(&out, "out", "", "keep every score in this `folder`, where ndl report finds it")
	return cmd
}

func (v *evaluation) corrupt(cmd *cobra.Command, design eval.Corruption, out string) (err error) {
	if err = design.Check(); err == nil && out != "" {
		err = results.CheckNoCorruption(out)
	}
	if err != nil {
		return err
	}
	tasks, err := v.open(cmd.Context(), true)
	if err != nil {
		return err
	}
	defer v.close()
	for _, t := range tasks {
		if n := design.SamplesOf(t); n < design.Samples && n > 1 {
			fmt.Fprintf(os.Stderr, "%s has %d rows, so each seed gets %d\n", t.Name, len(t.Items), n)
		}
	}
	c := &results.Corruption{Share: design.Share, Name: v.model.Adapters[0]}
	if c.Setup, err = v.setup(); err != nil {
		return err
	}
	design.Seed = v.rows.Seed
	if c.Tasks, err = v.Corrupt(cmd.Context(), tasks, design); err == nil && out != "" {
		err = c.Save(out)
	}
	if err != nil {
		return err
	}
	effects, err := c.Effects()
	if err != nil {
		return err
	}
	table, err := report.Corruption(c)
	if err != nil {
		return err
	}
	return printAnalysis(cmd, map[string]any{"share": c.Share, "effects": effects}, table)
}
