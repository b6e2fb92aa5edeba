// Command ndl evaluates, analyses, serves and exports what ndl-coord has trained.
package main

import (
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/spf13/cobra"
)

func main() { cli.Main(rootCommand()) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ndl",
		Short: "Evaluate, analyse, serve and export ND-LoRA adapters",
		Example: `  ndl generate --adapter runs/first "The rays of light"
  ndl eval --adapter runs/first --tasks winogrande --out results/first`,
	}
	root.AddCommand(
		benchCommand(),
		compareCommand(),
		corruptCommand(),
		costCommand(),
		doctorCommand(),
		diversityCommand(),
		evalCommand(),
		exportCommand(),
		fitCommand(),
		generateCommand(),
		reportCommand(),
		routeCommand(),
		serveCommand(),
		sweepCommand(),
		tokenizeCommand(),
	)
	return root
}
