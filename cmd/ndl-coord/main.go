// Command ndl-coord trains an ND-LoRA adapter on the workers that join it.
package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
)

const defaultModel = "Qwen/Qwen2.5-0.5B"

func main() {
	root := &cobra.Command{
		Use:   "ndl-coord",
		Short: "Train an ND-LoRA adapter on one machine or many",
		Example: `  ndl-coord up --local --model HuggingFaceTB/SmolLM2-135M --data notes.txt
  ndl-coord status`,
	}
	root.AddCommand(upCommand(), planCommand(), statusCommand(), tokenCommand(), keyCommand())
	cli.Main(root)
}

func tokenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "token",
		Short: "Print the token that workers on other machines need",
		Long: `Token prints NDL_TOKEN or, where that is unset, the token in this user's file, which it
makes if there is none. Whoever has the token can read the run's data and change its result.`,
		Example: `  ndl-coord token | ssh gpu2 'umask 077; mkdir -p .config/ndl; cat > .config/ndl/token'`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, err := cluster.MakeToken()
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), string(token))
			}
			return err
		},
	}
}
