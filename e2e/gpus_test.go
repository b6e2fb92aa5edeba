//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ndlora/ndl/internal/standin"
)

func TestAWorkerWithSeveralGPUsOutlivesItsPeer(t *testing.T) {
	standin.Require(t)
	s := newSite(t, small(t)...)
	c := s.up("--workers", "2", "--stream-groups", "2")
	// Here NCCL itself notices the loss, perhaps before the coordinator does.
	three := s.workerWith([]string{"NDL_STANDIN_REMOTE=1"}, "--gpus", "0-2")
	one := s.worker("--gpus", "3")
	s.hold(one)
	one.kill()
	s.endsCalmly(c, three)
	c.neverSaid(rewound)
}

func TestAGPUThatIsTooSmall(t *testing.T) {
	standin.Require(t)
	s := newSite(t, small(t)...)
	s.env = append(s.env, "NDL_STANDIN_MEMORY=1000000")
	s.try(local()...).fails("memory")
}

func TestOnlySeveralGPUsNeedNCCL(t *testing.T) {
	standin.Require(t)
	s := newSite(t, append(small(t), "--steps", "2")...)
	must(t, os.WriteFile(filepath.Join(s.dir, "libnccl.so.2"), nil, 0o644))
	s.env = append(s.env, "LD_LIBRARY_PATH="+s.dir+":"+os.Getenv("LD_LIBRARY_PATH"))
	s.try("--local", "--gpus", "0-1").fails("several GPUs need NCCL")
	s.try(local()...).succeeds()
}

func TestTwoWorkersOnOneGPU(t *testing.T) {
	standin.Require(t)
	s := newSite(t, small(t)...)
	c := s.up("--workers", "2")
	s.worker("--gpus", "0")
	s.worker("--gpus", "0")
	c.fails("--gpus")
}
