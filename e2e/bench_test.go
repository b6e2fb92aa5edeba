//go:build linux

package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ndlora/ndl/coordinator"
)

// endless starts two workers on a run that does not end. NDL_BENCH_ARGS may replace its flags, to try a real model.
func endless(b *testing.B) (*site, *process) {
	args := small(b)
	if given := strings.Fields(os.Getenv("NDL_BENCH_ARGS")); len(given) > 0 {
		args = given
	}
	s := siteIn(b, b.TempDir(), slices.Concat(args, []string{"--steps", "1000000", "--workers", "2"})...)
	c := s.start(2)
	s.reaches(2)
	return s, c
}

// replace kills the oldest worker and starts another, as a supervisor would.
func (s *site) replace() {
	s.workers[len(s.workers)-2].kill()
	s.worker()
}

// BenchmarkRecovery times a fault until two more steps are committed: one may have been under way.
func BenchmarkRecovery(b *testing.B) {
	for _, c := range []struct {
		name  string
		fault func(s *site, c *process) *process
	}{
		{"worker killed", func(s *site, c *process) *process { s.replace(); return c }},
		{"coordinator killed", func(s *site, c *process) *process { c.kill(); return s.up() }},
		{"worker frozen", func(s *site, c *process) *process {
			s.workers[len(s.workers)-2].signal(syscall.SIGSTOP)
			return c
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, up := endless(b)
			for b.Loop() {
				up = c.fault(s, up)
				s.reaches(s.step() + 2)
				b.StopTimer()
				if len(s.status().Workers) < 2 && c.name == "worker frozen" {
					s.worker()
				}
				s.has(2)
				s.reaches(s.step() + 2)
				b.StartTimer()
			}
		})
	}
}

// BenchmarkUsefulTime kills a worker in mid-step and starts another. What is lost is the time until
// the new worker has trained a step, less the steps done meanwhile at the pace before the kill; the
// rest of a minute is useful. Counting a whole minute's steps would measure the machine's changes of pace.
func BenchmarkUsefulTime(b *testing.B) {
	s, _ := endless(b)
	nextCommit := func() time.Time {
		s.reaches(s.step() + 1)
		return time.Now()
	}
	var lost time.Duration
	for b.Loop() {
		before := nextCommit()
		last, first := nextCommit(), s.step()
		pace := last.Sub(before)
		time.Sleep(pace / 2)
		s.replace()
		newcomer := s.workers[len(s.workers)-1].name()
		await(b, "the new worker to train", func() bool {
			status := s.status()
			return status.State == "training" && slices.ContainsFunc(status.Workers, func(w coordinator.Worker) bool {
				return w.Name == newcomer && w.Devices[0].Place != nil
			})
		})
		ended := nextCommit()
		lost += ended.Sub(last) - time.Duration(s.step()-first)*pace
	}
	perKill := lost.Seconds() / float64(b.N)
	b.ReportMetric(perKill, "s-lost/kill")
	b.ReportMetric(100*(1-perKill/60), "%useful")
}
