package main

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/standin"
)

// expectFindings requires, of each named check, a text within its status and detail.
func expectFindings(t *testing.T, output string, want map[string]string) {
	t.Helper()
	var findings []finding
	if err := json.Unmarshal([]byte(output), &findings); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	got := map[string]string{}
	for _, f := range findings {
		got[f.Check] = f.Status + " " + f.Detail
	}
	for check, text := range want {
		if !strings.Contains(got[check], text) {
			t.Errorf("%s: got %q, want %q in it", check, got[check], text)
		}
	}
}

func TestDoctorPassesASoundMachine(t *testing.T) {
	t.Setenv("NDL_TOKEN", strings.Repeat("x", 32))
	dir := t.TempDir()
	out, err := analyse(t, "doctor", "--cpu", "--json", "--listen", "127.0.0.1:0", "--out", filepath.Join(dir, "not/yet"))
	if err != nil {
		t.Error(err)
	}
	expectFindings(t, out, map[string]string{"CPU": "ok", "ports": "ok", "token": "ok", "disk for runs": "free in " + dir})
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
}

func TestDoctorNamesEveryFix(t *testing.T) {
	t.Setenv("NDL_TOKEN", "short")
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	out, err := analyse(t, "doctor", "--gpus", "0", "--json", "--listen", busy.Addr().String(), "--out", "doctor.go/runs")
	if err == nil {
		t.Error("it succeeded")
	}
	expectFindings(t, out, map[string]string{
		"devices": "FAILED no NVIDIA GPU", "ports": "change --listen", "token": "openssl rand", "disk for runs": "FAILED cannot write",
	})
}

func TestDoctorOnGPUs(t *testing.T) {
	standin.Require(t)
	faults := standin.NewSwitch(t)
	for fault, want := range map[standin.Fault]map[string]string{
		standin.None:   {"GPU 1": "ok Stand-in", "NCCL": "ok 2."},
		standin.ECC:    {"GPU 1": "FAILED its memory"},
		standin.Remap:  {"GPU 1": "replace it"},
		standin.Lost:   {"devices": "GPU is lost"},
		standin.Sticky: {"GPU 1": "start a new process"},
		standin.NaN:    {"GPU 1": "gets a matrix product wrong"},
	} {
		faults.Inject(t, fault)
		doctor := exec.Command(filepath.Join(os.Getenv("NDL_BIN"), "ndl"), "doctor", "--gpus", "0-1", "--json", "--listen", "127.0.0.1:0")
		doctor.Env = append(os.Environ(), faults.Env())
		out, err := doctor.Output()
		if (err == nil) != (fault == standin.None) {
			t.Errorf("with the fault %q it ended with %v", fault, err)
		}
		expectFindings(t, string(out), want)
	}
}
