//go:build cuda

package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// variants are the programs that real models use, and the extremes of the rest.
func variants() []program {
	all := []program{vectorized("fused.cu", vector)}
	for _, file := range []string{"pointwise.cu", "norm.cu", "mix.cu", "entropy.cu", "statistics.cu"} {
		all = append(all, vectorized(file, vector), vectorized(file, 1))
	}
	for tiles := 1; tiles <= maxRankTiles; tiles++ {
		p, _ := loraProgram(16 * tiles)
		all = append(all, p)
	}
	for _, g := range []geometry{
		{headDim: 8, group: 1}, {headDim: 56, group: 5}, {headDim: 64, group: 1}, {headDim: 64, group: 3}, {headDim: 64, group: 4},
		{headDim: 64, group: 7}, {headDim: 80, group: 1}, {headDim: 120, group: 3}, {headDim: 128, group: 2}, {headDim: 128, group: 7},
	} {
		all = append(all, g.program("attend.cu"), g.program("attend_backward.cu"))
	}
	return all
}

var usage = regexp.MustCompile(`Function properties for (\w+)\s+\D*(\d+) bytes stack frame, (\d+) bytes spill stores.*\s+.*Used (\d+) registers`)

// tensorCoreNotes counts each kernel's HMMA instructions, if the toolkit's disassembler is at hand.
func tensorCoreNotes(t *testing.T, cubin []byte) map[string]string {
	if _, err := exec.LookPath("cuobjdump"); err != nil {
		return nil
	}
	path := filepath.Join(t.TempDir(), "kernels.cubin")
	must(t, os.WriteFile(path, cubin, 0o600))
	listing, err := exec.Command("cuobjdump", "--dump-sass", path).Output()
	must(t, err)
	notes := map[string]string{}
	for _, code := range strings.Split(string(listing), "Function : ")[1:] {
		name, _, _ := strings.Cut(code, "\n")
		notes[name] = fmt.Sprintf(", %d HMMA", strings.Count(code, "HMMA."))
	}
	return notes
}

// TestKernelsCompile needs NVIDIA's own NVRTC, and no GPU.
func TestKernelsCompile(t *testing.T) {
	if os.Getenv("NDL_CUDA_COMPILE") == "" {
		t.Skip("set NDL_CUDA_COMPILE=1 to compile every kernel")
	}
	t.Setenv("CUDA_CACHE_DISABLE", "1") // NVRTC's own cache would skip the assembler, and so its report
	for _, p := range variants() {
		for _, arch := range []int{80, 90} {
			options := p.options(arch)
			t.Run(fmt.Sprint(p.file, options[2:], arch), func(t *testing.T) {
				cubin, log, err := compile(p.file, sources(), append(options, "--ptxas-options=-v"))
				kernels := usage.FindAllStringSubmatch(log, -1)
				if err != nil || len(kernels) == 0 {
					t.Fatalf("%v\n%s", err, log)
				}
				notes := tensorCoreNotes(t, cubin)
				for _, k := range kernels {
					t.Logf("%s: %s registers%s", k[1], k[4], notes[k[1]])
					if k[2] != "0" || k[3] != "0" {
						t.Errorf("%s has %s bytes of stack and spills %s", k[1], k[2], k[3])
					}
				}
			})
		}
	}
}
