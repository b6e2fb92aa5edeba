package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/router"
	"github.com/spf13/cobra"
)

func routeCommand() *cobra.Command {
	var refit bool
	var seed uint64
	cmd := &cobra.Command{
		Use:   "route PROMPT | --refit DIR...",
		Short: "Pick a number of streams for a prompt, or refit the router",
		Long: `Route applies the paper's equation 14 to a prompt. With --refit it fits that equation to
one method evaluated at several P, and scores it against the oracle and against always taking 4.`,
		Example: `  ndl route "Who wrote Opticks?"
  ndl route --refit runs/streams`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if refit {
				return refitRouter(cmd, args, seed)
			}
			return routePrompt(cmd, strings.Join(args, " "))
		},
	}
	cmd.Flags().BoolVar(&refit, "refit", false, "fit the router to the results in the folders")
	cmd.Flags().Uint64Var(&seed, "seed", compare.RouteSeed, "picks the rows that a refit learns from")
	analysisFlags(cmd)
	return cmd
}

func routePrompt(cmd *cobra.Command, prompt string) error {
	f, offered := router.Measure(prompt), router.PaperStreams()
	if f.Words == 0 {
		return errors.New("give a prompt, or --refit and a folder of results")
	}
	if info, err := os.Stat(prompt); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder: add --refit to fit the router to the results in it", prompt)
	}
	choice := struct {
		Streams    int     `json:"streams"`
		Prediction float64 `json:"prediction"`
		router.Features
	}{offered[router.Paper().Pick(f, offered)], router.Paper().Predict(f), f}
	return printAnalysis(cmd, choice, report.Choice(f, choice.Prediction, choice.Streams))
}

func refitRouter(cmd *cobra.Command, dirs []string, seed uint64) error {
	if err := needFolders(cmd, dirs); err != nil {
		return err
	}
	runs, err := results.Find(dirs...)
	if err != nil {
		return err
	}
	routing, err := compare.Route(runs, seed)
	if err != nil {
		return err
	}
	return printAnalysis(cmd, routing, report.Routing(routing))
}
