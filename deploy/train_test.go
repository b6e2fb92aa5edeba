package deploy_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/model"
)

const coordinatorIP = "127.0.0.2"

// kubelet runs the pods of rendered Jobs. A pod gets what Kubernetes would give it and no
// more: its user, environment and volumes, on a read-only root that holds ndl's commands.
type kubelet struct {
	objects
	bin    string
	claims string // a folder for each persistent volume
}

func (k kubelet) run(t *testing.T, job, ip string) *process {
	pod := k.find(t, "Job", job).Spec.Template.Spec
	c := pod.Containers[0]
	hosts := filepath.Join(t.TempDir(), "hosts")
	must(t, os.WriteFile(hosts, fmt.Appendf(nil, "%s %s\n", coordinatorIP, k.find(t, "Service", "").Metadata.Name), 0o644))
	args := []string{
		"--unshare-user", "--uid", strconv.Itoa(pod.Security.User), "--die-with-parent", "--proc", "/proc", "--dev", "/dev",
		"--ro-bind", "/usr", "/usr", "--ro-bind", "/lib", "/lib", "--ro-bind-try", "/lib64", "/lib64",
		"--ro-bind", k.bin, "/usr/local/bin", "--ro-bind", hosts, "/etc/hosts", "--clearenv", "--setenv", "PATH", "/usr/local/bin",
	}
	volumes := k.volumes(t, pod)
	for _, mount := range c.Mounts {
		args = append(args, "--bind", volumes[mount.Name], mount.Path)
	}
	var references []string
	for name, value := range k.environment(t, c, ip) {
		args = append(args, "--setenv", name, value)
		references = append(references, "$("+name+")", value)
	}
	args = append(args, "--remount-ro", "/", "--chdir", "/")
	for _, word := range append(c.Command, c.Args...) {
		args = append(args, strings.NewReplacer(references...).Replace(word))
	}
	return start(t, job+" at "+ip, exec.Command("bwrap", args...))
}

func (k kubelet) volumes(t *testing.T, pod podSpec) map[string]string {
	folders := map[string]string{}
	for _, volume := range pod.Volumes {
		dir := t.TempDir()
		if volume.Claim.Name != "" {
			dir = filepath.Join(k.claims, k.find(t, "PersistentVolumeClaim", volume.Claim.Name).Metadata.Name)
		}
		if volume.ConfigMap.Name != "" {
			for name, text := range k.find(t, "ConfigMap", volume.ConfigMap.Name).Data {
				must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o444))
			}
		}
		folders[volume.Name] = dir
	}
	return folders
}

func (k kubelet) environment(t *testing.T, c container, ip string) map[string]string {
	env := map[string]string{}
	for _, source := range c.EnvFrom {
		if source.ConfigMap.Name != "" {
			for name, value := range k.find(t, "ConfigMap", source.ConfigMap.Name).Data {
				env[name] = value
			}
		}
	}
	for _, v := range c.Env {
		switch {
		case v.From.Secret.Name != "":
			secret, err := base64.StdEncoding.DecodeString(k.find(t, "Secret", v.From.Secret.Name).Data[v.From.Secret.Key])
			must(t, err)
			env[v.Name] = string(secret)
		case v.From.Field.Path == "status.podIP":
			env[v.Name] = ip
		default:
			env[v.Name] = v.Value
		}
	}
	return env
}

// passes makes a probe of the coordinator.
func (c container) passes(p probe) bool {
	for _, port := range c.Ports {
		if port.Name == p.Get.Port {
			reply, err := http.Get(fmt.Sprintf("http://%s:%d%s", coordinatorIP, port.Number, p.Get.Path))
			return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
		}
	}
	return false
}

// steps counts the lines of a run's metrics.
func steps(out string) int {
	text, _ := os.ReadFile(filepath.Join(out, "metrics.jsonl"))
	return bytes.Count(text, []byte("\n"))
}

// checkRun requires each step once, a loss that has fallen, and an adapter.
func checkRun(t *testing.T, out string, want int) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(out, "metrics.jsonl"))
	must(t, err)
	var first, last float64
	step := 0
	for line := range bytes.Lines(text) {
		var m model.Metrics
		must(t, json.Unmarshal(line, &m))
		if step++; m.Step != step {
			t.Fatalf("line %d is of step %d", step, m.Step)
		}
		if step <= 10 {
			first += m.Loss
		} else if step > want-10 {
			last += m.Loss
		}
	}
	if step != want || last >= first {
		t.Errorf("%d steps of %d took the loss from %.3f to %.3f", step, want, first/10, last/10)
	}
	_, err = model.OpenAdapter(filepath.Join(out, "adapter"))
	must(t, err)
}

func TestTheCPUOverlayTrains(t *testing.T) {
	k := kubelet{bin: binaries(t), objects: parse(t, render(t, "cpu")), claims: t.TempDir()}
	// Like a user with no way to the hub, name a model and data that lie on the coordinator's volume.
	volume := filepath.Join(k.claims, "ndl-runs")
	must(t, os.CopyFS(volume, os.DirFS(filepath.Join(fixture.Root(t), "testdata/models"))))
	inputs := k.find(t, "ConfigMap", "ndl-inputs").Data
	inputs["MODEL"], inputs["DATA"] = "/data/tiny-llama", "/data/sample.txt"
	out := filepath.Join(volume, "run")

	coordinator := k.run(t, "ndl-coordinator", coordinatorIP)
	c := k.find(t, "Job", "ndl-coordinator").Spec.Template.Spec.Containers[0]
	coordinator.until(t, "its probes pass", func() bool { return c.passes(c.Startup) && c.passes(c.Liveness) && c.passes(c.Readiness) })
	var workers []*process
	for i := range k.find(t, "Job", "ndl-workers").Spec.Parallelism {
		workers = append(workers, k.run(t, "ndl-workers", fmt.Sprintf("127.0.0.%d", 3+i)))
	}

	coordinator.until(t, "it trains", func() bool { return steps(out) >= 5 })
	must(t, coordinator.Process.Kill())
	coordinator.wait(t)
	for _, pod := range append(workers, k.run(t, "ndl-coordinator", coordinatorIP)) {
		must(t, pod.wait(t))
	}
	checkRun(t, out, 100)
}

// srun stands in for Slurm's: it starts its command once for each node, and here all are one.
const srun = `#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for ((i = 0; i < SLURM_JOB_NUM_NODES; i++)); do "$@" --cpu --wait 5s & done
wait`

func TestTheSlurmScriptSavesAndResumes(t *testing.T) {
	bin, home := binaries(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(home, "srun"), []byte(srun), 0o755))
	must(t, os.WriteFile(filepath.Join(home, "hostname"), []byte("#!/bin/sh\necho 127.0.0.1"), 0o755))
	out := filepath.Join(home, "run")
	submit := func() *process {
		script := exec.Command("bash", "slurm.sbatch", "--out", out, "--steps", "100", "--seq-len", "32", "--batch", "4", "--micro-batch", "2",
			"--model", fixture.Path(t, "models/tiny-llama"), "--data", fixture.Path(t, "models/sample.txt"))
		script.Env = []string{"PATH=" + home + ":" + bin + ":/usr/bin:/bin", "HOME=" + home, "SLURM_JOB_ID=77", "SLURM_JOB_NUM_NODES=2"}
		script.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		job := start(t, "the job", script)
		t.Cleanup(func() { syscall.Kill(-job.Process.Pid, syscall.SIGKILL) })
		return job
	}

	job := submit()
	job.until(t, "it trains", func() bool { return steps(out) >= 5 })
	must(t, job.Process.Signal(syscall.SIGTERM))
	if job.wait(t); job.ProcessState.ExitCode() != 1 {
		t.Fatalf("the interrupted job ended with %v, not with the coordinator's status", job.ProcessState)
	}
	// Slurm ends what a job leaves behind.
	syscall.Kill(-job.Process.Pid, syscall.SIGKILL)

	job = submit()
	if job.wait(t); !job.ProcessState.Success() {
		t.Fatalf("the second job ended with %v", job.ProcessState)
	}
	checkRun(t, out, 100)
}
