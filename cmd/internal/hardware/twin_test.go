package hardware

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/standin"
)

func build(t *testing.T, path, tags string) {
	t.Helper()
	if out, err := exec.Command("go", "build", "-tags", tags, "-o", path, "./testdata/pick").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// expect runs a program with one more variable in its environment.
func expect(t *testing.T, program, variable, args, want string, succeeds bool) {
	t.Helper()
	cmd := exec.Command(program, strings.Fields(args)...)
	cmd.Env = append(os.Environ(), strings.Fields(variable)...)
	if out, err := cmd.CombinedOutput(); !strings.Contains(string(out), want) || (err == nil) != succeeds {
		t.Errorf("%s %s: got %q (%v), want %q", variable, args, out, err, want)
	}
}

func TestHandOver(t *testing.T) {
	const hidden = "CUDA_VISIBLE_DEVICES="
	plain := filepath.Join(t.TempDir(), "pick")
	build(t, plain, "")
	expect(t, plain, hidden, "", "cpu:0", true)
	expect(t, plain, hidden, "--gpus all", "no NVIDIA GPU is visible", false)
	expect(t, plain, "", "--gpus 0 --cpu", "exclude each other", false)

	t.Run("to the twin", func(t *testing.T) {
		standin.Require(t)
		build(t, plain+"-cuda", "cuda")
		link := filepath.Join(t.TempDir(), "link")
		if err := os.Symlink(plain, link); err != nil {
			t.Fatal(err)
		}
		expect(t, link, "", "--gpus 3,1", "cuda:3 cuda:1", true)
		expect(t, plain, "", "--cpu", "cpu:0", true)
		expect(t, plain+"-cuda", "NDL_STANDIN_GPUS=2", "", "cuda:0 cuda:1", true)
		expect(t, plain, "CUDA_VISIBLE_DEVICES=3", "--gpus 1", "only GPU 0 (CUDA_VISIBLE_DEVICES=3", false)
		expect(t, plain, hidden, "--gpus 0", "offers no GPU", false)
		if _, err := exec.LookPath("nvidia-smi"); err != nil {
			expect(t, plain, "LD_LIBRARY_PATH=", "--gpus 0", "driver (libcuda.so.1) is not installed", false)
		}
	})
}
