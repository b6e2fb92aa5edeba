// Package cli holds what ndl's three commands share: how they start and stop, the flags
// for settings and models, and how they print.
package cli

import (
	"context"
	"errors"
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

// Main runs a command and exits, with 0 only if it succeeded. The first interrupt, hang-up
// or SIGTERM ends the command's context, and the second ends the process.
func Main(root *cobra.Command) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop)
	root.Version, root.SilenceUsage, root.SilenceErrors = Version(), true, true
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(flagName(name))
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError{explainFlag(cmd, err)} })
	addHelpers(root)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
		os.Exit(exitCode(err))
	}
}

// addHelpers adds cobra's own commands, with the examples that they lack, and makes a command
// that only groups others refuse an unknown one, where cobra would print its help and succeed.
func addHelpers(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd(os.Args[1:]...)
	name := root.Name()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  " + name + " help completion"
		case "completion":
			cmd.Example = "  source <(" + name + " completion bash)"
			for _, shell := range cmd.Commands() {
				shell.Example = fmt.Sprintf("  %s > %s.%s", shell.CommandPath(), name, shell.Name())
			}
		}
		if !cmd.Runnable() {
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

// OutliveLog keeps the process going when the reader of its output has gone. Ctrl-C also ends
// a tee, and the next line would otherwise kill the process before it has saved.
func OutliveLog() { signal.Ignore(syscall.SIGPIPE) }

// permanent is an error that may say that no restart will mend it.
type permanent interface {
	error
	Permanent() bool
}

// exitCode is 2 where a scheduler should give up, and 1 where it may try again.
func exitCode(err error) int {
	if p, ok := errors.AsType[permanent](err); ok && p.Permanent() {
		return 2
	}
	return 1
}

// usageError is a command line that cannot be read, or that names what cannot be used.
type usageError struct{ error }

func (usageError) Permanent() bool { return true }
func (e usageError) Unwrap() error { return e.error }

// NoArgs refuses a word that belongs to no flag, and names the usual causes.
func NoArgs(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return usageError{fmt.Errorf("%q belongs to no flag: repeat a flag for each value, quote a glob, and turn a switch off with =false", args[0])}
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
