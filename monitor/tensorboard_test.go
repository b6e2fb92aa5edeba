package monitor

import (
	"bufio"
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
)

// onlyFile returns the path and the content of the one file of training that is not empty.
func onlyFile(t *testing.T, out string) (string, []byte) {
	t.Helper()
	dir := filepath.Join(out, "tensorboard", "train")
	files, _ := os.ReadDir(dir)
	files = slices.DeleteFunc(files, func(file os.DirEntry) bool {
		info, err := file.Info()
		return err == nil && info.Size() == 0
	})
	if len(files) != 1 {
		t.Fatalf("the files are %v", files)
	}
	path := filepath.Join(dir, files[0].Name())
	content, err := os.ReadFile(path)
	must(t, err)
	return path, content
}

func TestAResumeMendsAFileCutAnywhere(t *testing.T) {
	var run fakeRun
	out := filepath.Join(t.TempDir(), "run [1]")
	run.start(out, 0)
	run.train(4)
	path, whole := onlyFile(t, out)
	for size := len(whole); size >= 0; size -= 13 {
		must(t, os.WriteFile(path, whole[:size], 0o644))
		run.start(out, 3)
		var mended []byte
		path, mended = onlyFile(t, out)
		events := eventsByStep(mended)
		if steps := slices.Sorted(maps.Keys(events)); !slices.Equal(steps, []int{0, 1, 2, 3}) {
			t.Fatalf("cut at %d, the steps are %v", size, steps)
		}
		if before := eventsByStep(whole[:size])[2]; before != nil && !bytes.Equal(events[2], before) {
			t.Fatalf("cut at %d, step 2 has lost its time", size)
		}
	}
}

func TestAFailedWriteIsReportedOnceAndMadeUpFor(t *testing.T) {
	var run fakeRun
	out := t.TempDir()
	run.start(out, 0)
	run.train(1)
	path, _ := onlyFile(t, out)
	must(t, os.Remove(path))
	if run.train(3); len(run.warnings) != 1 {
		t.Errorf("the warnings are %v", run.warnings)
	}
	run.start(out, 4)
	if _, content := onlyFile(t, out); len(eventsByStep(content)) != 1+4 {
		t.Errorf("the file holds %d steps", len(eventsByStep(content))-1)
	}
}

func TestPeerTensorBoardSeesEachStepOnce(t *testing.T) {
	var run fakeRun
	out := t.TempDir()
	cmd := exec.CommandContext(t.Context(), fixture.Python(t), "testdata/read_events.py", filepath.Join(out, "tensorboard"))
	var log strings.Builder
	cmd.Stderr = &log
	ask, _ := cmd.StdinPipe()
	answers, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	defer cmd.Wait()
	defer ask.Close()
	lines := bufio.NewScanner(answers)
	see := func(when string) {
		if fmt.Fprintln(ask, len(run.steps)); !lines.Scan() {
			cmd.Wait()
			t.Fatalf("%s: %s", when, &log)
		}
	}

	run.start(out, 0)
	run.train(12)
	see("while training")
	run.rewind(7)
	see("after a return to a checkpoint")
	run.train(4)
	see("after going on")
	run.start(out, 10)
	run.train(6)
	see("after a resume")
}
