//go:build cuda

package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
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

// instructions are mma, ldmatrix and cp.async, as the disassembler spells them.
var instructions = [...]string{"HMMA.16816.F32.BF16", "LDSM", "LDGSTS"}

// hot gives the kernels that must multiply on tensor cores, with how many kinds of those instructions each needs.
var hot = map[string]int{
	"attend": 3, "attend_backward_queries": 3, "attend_backward_keys": 3, "project_swiglu": 3, "project_swiglu_backward": 3,
	"adapt_backward": 3, "shrink_backward_input": 3, "shrink_backward_weight": 3,
	"adapt": 2, "shrink": 1, // they feed the tensor cores straight from global memory
}

// disassemble returns the machine code of each kernel.
func disassemble(t *testing.T, cubin []byte) map[string]string {
	path := filepath.Join(t.TempDir(), "kernels.cubin")
	must(t, os.WriteFile(path, cubin, 0o600))
	listing, err := exec.Command("nvdisasm", "--print-code", path).Output()
	must(t, err)
	kernels := map[string]string{}
	for _, section := range strings.Split(string(listing), "\n.text.")[1:] {
		name, code, _ := strings.Cut(section, ":")
		kernels[name] = code
	}
	return kernels
}

// TestKernelsCompile needs NVIDIA's own NVRTC and nvdisasm, and no GPU.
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
				code := sync.OnceValue(func() map[string]string { return disassemble(t, cubin) })
				for _, k := range kernels {
					report := fmt.Sprintf("%s: %s registers", k[1], k[4])
					for _, instruction := range instructions[:hot[k[1]]] {
						count := strings.Count(code()[k[1]], instruction)
						report += fmt.Sprintf(", %d %s", count, instruction)
						if count == 0 {
							t.Errorf("%s has no %s", k[1], instruction)
						}
					}
					t.Log(report)
					if k[2] != "0" || k[3] != "0" {
						t.Errorf("%s has %s bytes of stack and spills %s", k[1], k[2], k[3])
					}
				}
			})
		}
	}
}
