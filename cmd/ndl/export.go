package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/export"
	"github.com/spf13/cobra"
)

func exportCommand() *cobra.Command {
	var source cli.Model
	var out, format string
	cmd := &cobra.Command{
		Use:   "export --adapter DIR --out DIR",
		Short: "Write an adapter for PEFT or transformers",
		Long: `Write an adapter in a form that Hugging Face's libraries load, with the same logits.
One stream becomes a PEFT adapter. More become a whole model, with its weights, tokenizer
and code, which transformers loads with trust_remote_code=True.`,
		Example: "  ndl export --adapter runs/first --out exported",
		Args:    cli.NoArgs,
	}
	source.Flags(cmd.Flags())
	cmd.Flags().StringVar(&out, "out", "", "the `folder` to write, new or empty")
	cmd.Flags().StringVar(&format, "format", "", "peft or transformers (default peft for one stream, else transformers)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(source.Adapters) == 0 || out == "" {
			return errors.New("name the adapter with --adapter, and a new folder with --out")
		}
		base, adapter, err := source.OpenOne(cmd.Context())
		if err != nil {
			return err
		}
		defer base.Close()
		if base.Name == base.Dir { // a folder, which PEFT must find from anywhere
			if base.Name, err = filepath.Abs(base.Dir); err != nil {
				return err
			}
		}
		chosen := cmp.Or(export.Format(strings.ToLower(format)), export.Smallest(adapter.Settings))
		err = export.Write(cmd.Context(), out, chosen, export.Source{Adapter: adapter, Base: base.Pretrained, Name: base.Name, Dir: base.Dir})
		if err != nil {
			return err
		}
		load := "transformers.AutoModelForCausalLM.from_pretrained(%q, trust_remote_code=True)"
		if chosen == export.PEFT {
			load = "peft.AutoPeftModelForCausalLM.from_pretrained(%q)"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Load it with\n  "+load+"\n", out, out)
		return err
	}
	return cmd
}
