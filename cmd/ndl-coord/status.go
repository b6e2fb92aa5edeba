package main

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/ndlora/ndl/model"
)

func statusCommand() *cobra.Command {
	at, asJSON := cluster.DefaultAddress, false
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how a run is going",
		Example: `  ndl-coord status
  ndl-coord status --coordinator 10.0.0.1:7420 --json`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := cluster.FindKeys()
			if err != nil {
				return err
			}
			conn, err := cluster.Dial(at, keys)
			if err != nil {
				return fmt.Errorf("asking the coordinator at %s: %w; --coordinator takes the address that ndl-coord up printed", at, err)
			}
			defer conn.Close()
			var status coordinator.Status
			if err := conn.Status(cmd.Context(), &status); err != nil {
				return err
			}
			if asJSON {
				return cli.JSON(cmd.OutOrStdout(), status)
			}
			return printStatus(cmd.OutOrStdout(), status)
		},
	}
	cmd.Flags().Var(&at, "coordinator", "where the coordinator listens")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the settings and the latest metrics too")
	return cmd
}

func printStatus(w io.Writer, s coordinator.Status) error {
	const shownEvents = 5
	fmt.Fprintf(w, "%s into %s\n%s: step %d of %d, saved at %d, generation %d\n", s.Model, s.Out, s.State, s.Step, s.Steps, s.Saved, s.Generation)
	if n := len(s.Metrics); n > 0 {
		fmt.Fprintln(w, figures(s.Metrics[n-1]))
	}
	if n := len(s.HeldOut); n > 0 {
		fmt.Fprintf(w, "held out after step %d  %s\n", s.HeldOut[n-1].Step, figures(s.HeldOut[n-1]))
	}
	rows := [][]string{{"no workers"}}
	if len(s.Workers) > 0 {
		rows = layoutTable(s.Workers)
	}
	fmt.Fprintln(w)
	if err := cli.Table(w, rows); err != nil {
		return err
	}
	fmt.Fprintln(w)
	for _, e := range s.Events[max(len(s.Events)-shownEvents, 0):] {
		fmt.Fprintln(w, e.Time.Local().Format(time.TimeOnly), printable(e.Text))
	}
	return nil
}

// layoutTable has a row for each device.
func layoutTable(workers []coordinator.Worker) [][]string {
	rows := [][]string{{"worker", "device", "rank", "team", "streams", "micro-batches", "memory", "sent a step"}}
	for _, w := range workers {
		for _, d := range w.Devices {
			name := d.Name
			if d.Backend == "cuda" {
				name = fmt.Sprintf("%d: %s", d.Index, d.Name)
			}
			row := []string{printable(w.Name), printable(name), d.State}
			if p := d.Place; p != nil {
				memory := humanize.IBytes(uint64(p.Memory))
				if p.Recompute > 0 {
					memory += ", recomputing " + plural.Count(p.Recompute, "block")
				}
				row = append(row[:2], fmt.Sprint(p.Rank), fmt.Sprint(p.Team), span(p.Streams), span(p.MicroBatches),
					memory, humanize.IBytes(uint64(p.Traffic)))
			}
			row = append(row, make([]string, len(rows[0])-len(row))...)
			if r := d.Reading; r != nil {
				row[len(row)-1] += fmt.Sprintf("\t%d%% busy, %d °C, %.0f W", r.Utilization, r.Celsius, r.Watts)
			}
			rows = append(rows, row)
		}
	}
	return rows
}

func span(r model.Range) string {
	if r.Len == 1 {
		return fmt.Sprint(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.End()-1)
}

// printable keeps what a worker says of itself from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
