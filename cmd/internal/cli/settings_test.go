package cli_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/model"
)

func TestAFaultInARunFileIsPlaced(t *testing.T) {
	for text, want := range map[string]string{
		"rank: 4\nbt_scale: rel\n":        `run.yaml:2: bt_scale has "rel"`,
		"streams: 17\n":                   "run.yaml:1: streams is 17",
		"rank: 4\ncheckpoint_every: 10\n": "run.yaml:2: checkpoint_every is not a setting: pass it on the command line, as --checkpoint-every",
		"\r\n":                            "run.yaml is empty",
	} {
		path := filepath.Join(t.TempDir(), "run.yaml")
		var settings cli.Settings
		flags := pflag.NewFlagSet("up", pflag.ContinueOnError)
		flags.Int("checkpoint-every", 0, "")
		settings.Flags(flags)
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o644), flags.Set("config", path)); err != nil {
			t.Fatal(err)
		}
		if _, err := settings.Resolve(model.Config{Layers: 6, MaxPositions: 1024}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
