package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/results/resultstest"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/tidwall/gjson"
)

func analyse(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := rootCommand()
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetArgs(args)
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func madeUpSweep(t *testing.T) string {
	dir := t.TempDir()
	if err := resultstest.Sweep(dir, 40); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestAnalysesPrintTablesAndJSON(t *testing.T) {
	dir := madeUpSweep(t)
	for _, c := range []struct {
		args              []string
		text, path, value string
	}{
		{[]string{"compare", dir}, "Holm p", "runs.7.changes.facts.value", "-0.225"},
		{[]string{"fit", dir}, "SNR", "theorem1.n", "9"},
		{[]string{"route", "--refit", dir}, "of the oracle", "tasks.1.best_streams", "1"},
		{[]string{"route", "Who wrote Opticks?"}, "1.253", "streams", "1"},
		{[]string{"cost"}, "7.028", "variants.4.trainable", "10293636"},
		{[]string{"cost", "--model", fixture.Path(t, "models/tiny-llama"), "--seq-len", "8", "--streams", "2"}, "nd-lora", "variants.4.streams", "2"},
	} {
		if out, err := analyse(t, c.args...); err != nil || !strings.Contains(out, c.text) {
			t.Errorf("%q does not print %q: %v\n%s", c.args, c.text, err, out)
		}
		out, err := analyse(t, append(c.args, "--json")...)
		if got := gjson.Get(out, c.path).Raw; err != nil || !json.Valid([]byte(out)) || got != c.value {
			t.Errorf("%q has %s = %s, want %s: %v", c.args, c.path, got, c.value, err)
		}
	}
	out, err := analyse(t, "report", dir)
	if _, missing := os.Stat(strings.TrimSpace(out)); err != nil || missing != nil {
		t.Errorf("report printed %q: %v", out, err)
	}
}

func TestAnalysesRefuse(t *testing.T) {
	dir := madeUpSweep(t)
	one, other := filepath.Join(dir, "standard-32"), filepath.Join(dir, "nd-lora-2")
	for cause, args := range map[string][]string{
		"name a folder":          {"compare"},
		"holds no results.json":  {"report", t.TempDir()},
		"name at least two":      {"compare", one, one},
		"at least 3 models":      {"fit", one, other},
		"needs results at P = 4": {"route", "--refit", one, other},
		"add --refit":            {"route", dir},
		"give a prompt":          {"route", " "},
		"streams is 17":          {"cost", "--streams", "17"},
	} {
		if _, err := analyse(t, args...); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", args, err, cause)
		}
	}
}
