package shard_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
)

var precisions = []device.Type{device.F32, device.BF16}

func TestGoldenOnOneDevice(t *testing.T) {
	for _, precision := range precisions {
		t.Run(precision.String(), func(t *testing.T) { golden.Run(t, precision, cpu.Open) })
	}
}

func TestGoldenOnSeveralRanks(t *testing.T) {
	for i, name := range golden.Names {
		for _, precision := range precisions {
			members := 2 + (i+int(precision))%3
			t.Run(fmt.Sprintf("%s/%v/%d", name, precision, members), func(t *testing.T) {
				c := golden.Open(t, name, precision)
				first, rows := c.First(t), c.Rows(t)
				tm := newTeam(t, c.Model, first, plan(t, first, members, min(members, c.Settings.Streams)))
				var history []model.Metrics
				for step := 1; step <= c.Settings.Steps; step++ {
					metrics, gradient := tm.gradient(step, rows[(step-1)*c.Settings.Batch:][:c.Settings.Batch])
					if step == 1 {
						c.CheckGradient(t, gradient)
					}
					tm.apply()
					history = append(history, metrics)
				}
				c.CheckMetrics(t, history)
				c.CheckLast(t, tm.state(len(tm.ranks)-1).Values)
			})
		}
	}
}

func TestOtherSettingsMatchThePeer(t *testing.T) {
	dir, base := t.TempDir(), fixture.Path(t, "models/tiny-llama")
	script := exec.Command(fixture.Python(t), "testdata/more_cases.py", base, dir)
	script.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(fixture.Root(t), "reference"))
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	cases, err := os.ReadDir(dir)
	if len(cases) == 0 {
		t.Fatal("the script wrote no cases", err)
	}
	for _, entry := range cases {
		for _, precision := range precisions {
			t.Run(entry.Name()+"/"+precision.String(), func(t *testing.T) {
				golden.OpenDir(t, filepath.Join(dir, entry.Name()), base, precision).Run(t, cpu.Open)
			})
		}
	}
}
