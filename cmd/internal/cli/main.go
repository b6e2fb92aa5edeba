// Package cli holds what ndl's three commands share: how they start and stop, the flags
// for settings and models, and how they print.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/ndlora/ndl/internal/suggest"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// version is set by the linker in a release.
var version string

// Version names this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// Main runs a command and exits, with 0 only if it succeeded. The first interrupt or
// SIGTERM ends the command's context, and the second ends the process.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	root.Version, root.SilenceUsage, root.SilenceErrors = Version(), true, true
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(flagName(name))
	})
	root.SetFlagErrorFunc(explainFlag)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
		os.Exit(1)
	}
}

// flagName spells a setting's key as a flag.
func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

func explainFlag(cmd *cobra.Command, err error) error {
	if unknown, ok := err.(*pflag.NotExistError); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		return fmt.Errorf("%w: did you mean --%s?", err, suggest.Nearest(unknown.GetSpecifiedName(), names))
	}
	return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
}
