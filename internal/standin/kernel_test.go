package standin_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/standin"
)

// launcher builds testdata/launch.cc and returns a function that runs a kernel's body through it.
func launcher(t *testing.T) func(body string, threads, shared int, env ...string) string {
	standin.Require(t)
	libs, program := os.Getenv("NDL_STANDIN"), filepath.Join(t.TempDir(), "launch")
	out, err := exec.Command("g++", "-I", filepath.Join(libs, "../include"), "-o", program, "testdata/launch.cc",
		filepath.Join(libs, "libcuda.so.1"), filepath.Join(libs, "nvrtc/libnvrtc.so.13")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	header, err := os.ReadFile("../../device/cuda/kernels/warp.cuh")
	if err != nil {
		t.Fatal(err)
	}
	return func(body string, threads, shared int, env ...string) string {
		source := `#include "warp.cuh"
struct alignas(16) Four { float x[4]; };
extern "C" __global__ void __launch_bounds__(64) k(float* out) {
  int t = threadIdx.x;
  float* s = (float*)dynamic_shared();
` + body + "\n}"
		run := exec.Command(program, string(header), source, strconv.Itoa(threads), strconv.Itoa(shared))
		run.Env = append(os.Environ(), env...)
		out, _ := run.CombinedOutput()
		return string(out)
	}
}

func TestKernels(t *testing.T) {
	launch := launcher(t)

	t.Run("a product from shared memory through ldmatrix and mma", func(t *testing.T) {
		a := func(row, k int) int { return (3*row + 5*k + row*k) % 11 }
		b := func(k, col int) int { return (7*k + 2*col + k*col) % 13 }
		got := strings.Fields(launch(`
  __shared__ alignas(16) u32 a[16][8], b[16][8];
  for (int i = t; i < 128; i += 32) {
    int r = i / 8, c = i % 8 * 2, d = c + 1;
    a[r][i % 8] = pack((3*r + 5*c + r*c) % 11, (3*r + 5*d + r*d) % 11);
    b[r][i % 8] = pack((7*r + 2*c + r*c) % 13, (7*r + 2*d + r*d) % 13);
  }
  sync_warp();
  u32 fa[4], fb[4];
  load_matrices(fa, &a[t % 16][t / 16 * 4]);
  load_matrices_trans(fb, &b[t % 16][t / 16 * 4]);
  float c[4] = {1, 1, 1, 1};
  int half = blockIdx.x;
  mma(c, fa, fb[2 * half], fb[2 * half + 1]);
  for (int i = 0; i < 4; i++) out[(t / 4 + i / 2 * 8) * 16 + half * 8 + t % 4 * 2 + i % 2] = c[i];`, 32, 0))
		if len(got) != 256 {
			t.Fatal(got)
		}
		for i, text := range got {
			want := 1
			for k := range 16 {
				want += a(i/16, k) * b(k, i%16)
			}
			if text != strconv.Itoa(want) {
				t.Fatalf("element (%d, %d) is %s, want %d", i/16, i%16, text, want)
			}
		}
	})

	faults := standin.NewSwitch(t)
	faults.Inject(t, standin.Sticky)
	for _, c := range []struct {
		name, body, want string
		threads, shared  int
		env              string
	}{
		{"shuffles", "int x = t; for (int m = 1; m < 32; m *= 2) x += shuffle_xor(x, m); if (t == 63) out[0] = x;", "1520\n", 64, 0, ""},
		{"a barrier", "s[t] = t; __syncthreads(); out[t] = s[63 - t];", "63\n62\n", 64, 256, ""},
		{"new memory", "", "nan\n", 32, 0, ""},
		{"new shared memory", "out[t] = s[t];", "nan\nnan\n", 64, 256, ""},
		{"a copy in flight", "out[4] = 7; copy_async(s, out + 4, true); copy_commit(); copy_wait<1>(); out[0] = s[0]; copy_wait<0>(); out[1] = s[0];", "nan\n7\n", 1, 16, ""},
		{"past an allocation", "out[225 + t] = 0;", "outside every allocation", 32, 0, ""},
		{"past shared memory", "s[t] = 0;", "at offset 124 of 124 bytes", 32, 124, ""},
		{"past an array", "__shared__ float x[31]; x[t] = 0; __syncthreads(); out[t] = x[0];", "test.cu:6: index 31", 32, 0, ""},
		{"a misaligned vector", "*(Four*)(out + 2) = Four{};", "misaligned", 1, 0, ""},
		{"no barrier before a read", "s[t] = t; sync_warp(); out[t] = s[63 - t];", "race", 64, 256, ""},
		{"no barrier before a write", "s[t] = t; __syncthreads(); out[t] = s[63 - t]; s[t] = 0;", "race", 64, 256, ""},
		{"a race in static shared memory", "__shared__ float x[32]; x[t] = t; out[t] = x[t ^ 1];", "race", 32, 0, ""},
		{"a barrier that some threads miss", "if (t < 32) __syncthreads();", "deadlock", 64, 0, ""},
		{"lanes that diverge", "if (t < 9) sync_warp(); else out[t] = shuffle_xor(t, 1);", "different instructions", 32, 0, ""},
		{"too many threads", "", "launch bounds of 64", 96, 0, ""},
		{"too much shared memory", "", "limit of 49152", 32, 50000, ""},
		{"code for another GPU", "", "does not run on sm_90", 32, 0, "NDL_STANDIN_SM=90"},
		{"a small memory", "", "status 2\n", 32, 0, "NDL_STANDIN_MEMORY=1000"},
		{"a sticky error", "", "status 700\n", 32, 0, faults.Env()},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := launch(c.body, c.threads, c.shared, strings.Fields(c.env)...)
			if got = got[:min(len(got), 300)]; !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q in it", got, c.want)
			}
		})
	}
}
