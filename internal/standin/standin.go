package standin

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
)

// Require skips a test unless it runs on the stand-ins.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv("NDL_STANDIN") == "" {
		t.Skip("needs the stand-ins: run make test-cuda")
	}
}

// Fault is something that goes wrong with all the GPUs of a process.
type Fault string

// The faults. All but Sticky and NaNOnce last until the next Inject.
const (
	None    Fault = ""
	Sticky  Fault = "sticky"   // the next wait for the GPU ends in an illegal address, for good
	Hang    Fault = "hang"     // no work runs
	NaN     Fault = "nan"      // every matrix product is NaN
	NaNOnce Fault = "nan-once" // the next one is
	ECC     Fault = "ecc"      // NVML counts an uncorrected memory error
	Remap   Fault = "remap"    // NVML says that remapping a row of memory has failed
	Lost    Fault = "lost"     // NVML says that the GPU has fallen off the bus
)

// FaultsVariable names the environment variable that holds the path of a process's Switch.
const FaultsVariable = "NDL_STANDIN_FAULTS"

// Switch is the file through which a test injects faults into a running process.
type Switch string

// NewSwitch makes a Switch with no fault.
func NewSwitch(t testing.TB) Switch { return Switch(filepath.Join(t.TempDir(), "faults")) }

// Env is the entry that puts a child process under the switch.
func (s Switch) Env() string { return FaultsVariable + "=" + string(s) }

// Inject replaces the current fault.
func (s Switch) Inject(t testing.TB, fault Fault) {
	t.Helper()
	if err := renameio.WriteFile(string(s), []byte(fault), 0o600); err != nil {
		t.Fatal(err)
	}
}
