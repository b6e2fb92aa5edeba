package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/eval/report"
	"github.com/ndlora/ndl/model"
	"github.com/spf13/cobra"
)

func costCommand() *cobra.Command {
	var name string
	var streams, seqLen int
	cmd := &cobra.Command{
		Use:   "cost",
		Short: "Show what training costs, by the paper's count and in truth",
		Example: `  ndl cost
  ndl cost --model HuggingFaceTB/SmolLM2-135M --streams 8`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if streams < 2 {
				return fmt.Errorf("--streams is %d: use 2 or more; the first row is always that of one stream", streams)
			}
			config := cost.PaperModel()
			if name != "" {
				if config, err = modelShape(cmd.Context(), name); err != nil {
					return err
				}
			}
			variants, err := cost.Variants(config, streams, seqLen)
			if err != nil {
				return err
			}
			return printAnalysis(cmd, map[string]any{"variants": variants}, report.Cost(variants)...)
		},
	}
	cmd.Flags().StringVar(&name, "model", "", "a model's folder or hub name; no weights are fetched (default: the shape of Qwen2.5-0.5B)")
	cmd.Flags().IntVar(&streams, "streams", cost.PaperStreams, "parallel streams, P")
	cmd.Flags().IntVar(&seqLen, "seq-len", 1024, "tokens in a row")
	analysisFlags(cmd)
	return cmd
}

// modelShape reads a model's configuration without fetching its weights.
func modelShape(ctx context.Context, name string) (model.Config, error) {
	dir, err := hub.Tokenizer(ctx, name, cli.Progress())
	if err != nil {
		return model.Config{}, err
	}
	return model.ReadConfig(filepath.Join(dir, "config.json"))
}
