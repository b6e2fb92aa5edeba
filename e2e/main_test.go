//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/ndlora/ndl/device"
)

var (
	binaries = os.Getenv("NDL_BIN")
	gpus, _  = strconv.Atoi(os.Getenv("NDL_TEST_GPUS"))
	standIns = gpus > 0 && os.Getenv("NDL_STANDIN") != ""
	scratch  string // lasts for all tests
)

func TestMain(m *testing.M) {
	if address := os.Getenv(faultyVariable); address != "" {
		if err := runFaultyWorker(address); err != nil {
			log.Fatal(err)
		}
		return
	}
	flag.Set("test.parallel", "6") // most of the time goes into waiting for deadlines
	flag.Parse()
	var err error
	if scratch, err = os.MkdirTemp("", "ndl-e2e"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	if binaries == "" {
		binaries = scratch
		if out, err := exec.Command("go", "build", "-o", binaries, "../cmd/ndl-coord", "../cmd/ndl-worker").CombinedOutput(); err != nil {
			log.Panicf("%v\n%s", err, out)
		}
	}
	m.Run()
}

// precision is the finest that the back end has.
func precision() device.Type {
	if gpus > 0 {
		return device.BF16
	}
	return device.F32
}

// hardware gives the flags and the environment of a cluster's i-th worker.
func hardware(i int) (flags, env []string) {
	if gpus == 0 {
		return []string{"--cpu"}, nil
	}
	if i >= gpus { // NCCL lets ranks share a GPU only if it takes them for different hosts
		env = []string{fmt.Sprintf("NCCL_HOSTID=worker-%d", i)}
	}
	return []string{"--gpus", strconv.Itoa(i % gpus)}, env
}
