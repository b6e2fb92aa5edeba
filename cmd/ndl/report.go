package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/sweep"
	"github.com/spf13/cobra"
)

func reportCommand() *cobra.Command {
	var out, baseline string
	cmd := &cobra.Command{
		Use:   "report DIR",
		Short: "Write all tables and plots as one HTML page, Markdown and CSV",
		Long: `Report runs every analysis that the results in or under the folder allow, and prints
the path of the page. The page needs no other file and no network.`,
		Example: `  ndl report runs/streams
  ndl report results --baseline base --out site`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one folder, which holds all the results: ndl report DIR")
			}
			page, err := writeReport(args[0], out, baseline)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), page)
			return err
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "the `folder` to write (default DIR/report)")
	baselineFlag(cmd, &baseline)
	return cmd
}

// writeReport returns the path of the page.
func writeReport(dir, out, baseline string) (string, error) {
	r, err := report.Build(dir, baseline)
	if err != nil {
		return "", err
	}
	out = cmp.Or(out, filepath.Join(dir, sweep.ReportFolder))
	return filepath.Join(out, report.Page), r.Write(out)
}
