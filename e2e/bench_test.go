//go:build linux

package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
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
			s, coordinator := endless(b)
			for b.Loop() {
				coordinator = c.fault(s, coordinator)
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

// BenchmarkUsefulTime kills a worker at the start of each minute. A minute's useful time is
// its steps at the pace of its calm last part.
func BenchmarkUsefulTime(b *testing.B) {
	const settling = 20 * time.Second
	s, _ := endless(b)
	// Each reading is taken as a step is committed, so that none counts a part of one.
	after := func(wait time.Duration) (int, time.Time) {
		time.Sleep(wait)
		s.reaches(s.step() + 1)
		return s.step(), time.Now()
	}
	var useful, all float64
	for b.Loop() {
		first, began := after(0)
		time.Sleep(time.Second) // into a step
		s.replace()
		calmFirst, calmBegan := after(settling)
		last, ended := after(time.Minute - time.Since(began))
		useful += float64(last-first) * ended.Sub(calmBegan).Seconds() / float64(last-calmFirst)
		all += ended.Sub(began).Seconds()
	}
	b.ReportMetric(100*useful/all, "%useful")
}
