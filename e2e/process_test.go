//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ndlora/ndl/internal/standin"
)

// patience is no measure of speed. It only turns a hang into a failure.
const patience = 3 * time.Minute

// await polls until something holds.
func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline, pause := time.Now().Add(patience), time.Millisecond; !holds(); pause = min(pause+pause/8, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a child that is killed when its test ends, and whose output is shown if the test failed.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
	faults         standin.Switch
}

func spawn(t testing.TB, dir string, env []string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(args[0], args[1:]...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = dir, env, &p.stdout, &p.stderr
	must(t, p.cmd.Start())
	go func() {
		p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("process %d, %s:\n%s", p.cmd.Process.Pid, strings.Join(args, " "), &p.stderr)
		}
	})
	return p
}

// name is what the coordinator calls a worker.
func (p *process) name() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s/%d", host, p.cmd.Process.Pid)
}

func (p *process) signal(s syscall.Signal) { p.cmd.Process.Signal(s) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// pause returns once every thread of the process stands still.
func (p *process) pause() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	await(p.t, "a process to stop", func() bool {
		tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.cmd.Process.Pid))
		if err != nil {
			p.t.Fatal("a process ended before it could be paused")
		}
		for _, task := range tasks {
			if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/stat", p.cmd.Process.Pid, task.Name())); err == nil && !bytes.Contains(stat, []byte(") T ")) {
				return false
			}
		}
		return true
	})
}

func (p *process) resume() { p.signal(syscall.SIGCONT) }

func (p *process) done() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// says waits for a text on standard error.
func (p *process) says(format string, args ...any) {
	p.t.Helper()
	text := fmt.Sprintf(format, args...)
	await(p.t, fmt.Sprintf("%q", text), func() bool {
		done, said := p.done(), strings.Contains(p.stderr.String(), text)
		if done && !said {
			p.t.Fatalf("process %d ended without saying %q", p.cmd.Process.Pid, text)
		}
		return said
	})
}

func (p *process) neverSaid(text string) {
	p.t.Helper()
	if strings.Contains(p.stderr.String()+p.stdout.String(), text) {
		p.t.Errorf("process %d said %q", p.cmd.Process.Pid, text)
	}
}

func (p *process) code() int {
	p.t.Helper()
	await(p.t, "a process to exit", p.done)
	return p.cmd.ProcessState.ExitCode()
}

// succeeds waits for the process to exit with 0, and returns its standard output.
func (p *process) succeeds() string {
	p.t.Helper()
	if code := p.code(); code != 0 {
		p.t.Fatalf("process %d exited with %d", p.cmd.Process.Pid, code)
	}
	return p.stdout.String()
}

// fails waits for the process to exit with an error of its own, having said all of some texts.
func (p *process) fails(texts ...string) {
	p.t.Helper()
	if code := p.code(); code <= 0 {
		p.t.Fatalf("process %d exited with %d, want an error", p.cmd.Process.Pid, code)
	}
	p.neverSaid("goroutine ")
	for _, text := range texts {
		p.says("%s", text)
	}
}

// refuses is fails, with the exit code that tells a supervisor not to try again.
func (p *process) refuses(texts ...string) {
	p.t.Helper()
	if p.fails(texts...); p.code() != 2 {
		p.t.Errorf("process %d exited with %d, want 2", p.cmd.Process.Pid, p.code())
	}
}
