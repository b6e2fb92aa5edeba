package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const asCommand = "NDL_TEST_AS_COMMAND"

// TestMain lets the tests' own binary be ndl, so that they need not build it.
func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

// process is ndl on the CPU in a folder. It is killed if it outlives the test.
func process(t *testing.T, dir string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), asCommand+"=1", "CUDA_VISIBLE_DEVICES=", apiKeyVariable+"=")
	return cmd
}

// output runs a process that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", cmd.Args[1:], err, out, &log)
	}
	return string(out)
}

// refusal runs a process that must fail, and name a cause.
func refusal(t *testing.T, cmd *exec.Cmd, cause string) {
	t.Helper()
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), cause) {
		t.Errorf("%q does not fail with %q: %v\n%s", cmd.Args[1:], cause, err, out)
	}
}
