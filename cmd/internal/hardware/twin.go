//go:build !cuda

package hardware

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

const twinSuffix = "-cuda"

var errNoGPU = errors.New("no NVIDIA GPU is visible: check nvidia-smi, CUDA_VISIBLE_DEVICES and, " +
	"in a container, that it was given GPUs; or pass --cpu")

// findTwin returns the path of this program's GPU build, if that exists and finds its libraries.
func findTwin() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if strings.HasSuffix(self, twinSuffix) {
		return "", fmt.Errorf("%s: %w: build it with make", self, errPlain)
	}
	twin := self + twinSuffix
	if _, err := exec.LookPath(twin); err != nil {
		if !HasGPU() {
			return "", errNoGPU
		}
		return "", fmt.Errorf("GPUs need %s, which is missing: build it with `make toolkit && make` "+
			"in ndl's source folder and keep it beside %s, or pass --cpu", twin, self)
	}
	missing, err := missingLibraries(twin)
	switch {
	case err != nil:
		return "", err
	case slices.Contains(missing, "libcuda.so.1"):
		return "", errors.New("NVIDIA's driver (libcuda.so.1) is not installed: install it or, " +
			"in a container, ask for GPUs; or pass --cpu")
	case len(missing) > 0:
		return "", fmt.Errorf("%s cannot find %s: install the CUDA toolkit of that version and name its lib64 "+
			"folder in LD_LIBRARY_PATH, or pass --cpu", twin, strings.Join(missing, " and "))
	}
	return twin, nil
}

var notFound = regexp.MustCompile(`(\S+) => not found`)

// missingLibraries asks the dynamic loader what ldd would, which runs nothing of the program.
func missingLibraries(program string) ([]string, error) {
	trace := exec.Command(program)
	trace.Env = append(os.Environ(), "LD_TRACE_LOADED_OBJECTS=1")
	out, err := trace.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s does not start (%w: %s): build it again on this machine, or pass --cpu", program, err, out)
	}
	var missing []string
	for _, match := range notFound.FindAllStringSubmatch(string(out), -1) {
		missing = append(missing, match[1])
	}
	return missing, nil
}
