package deploy_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

// binaries is the folder of ndl's commands. It is named only inside the tests' own network.
func binaries(t *testing.T) string {
	dir := os.Getenv("NDL_DEPLOY_BIN")
	if dir == "" {
		t.Skip("needs Kubernetes' programs and a private network: run make test-deploy")
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// render follows the documentation in a copy of deploy/: it makes a token and renders an overlay.
func render(t *testing.T, overlay string) []byte {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(".")))
	must(t, os.WriteFile(filepath.Join(dir, "base/token"), []byte(rand.Text()+rand.Text()+"\n"), 0o600))
	out, err := exec.Command("kubectl", "kustomize", filepath.Join(dir, "overlays", overlay)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return out
}

// object is as much of a Kubernetes object as the tests read.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Completions, Parallelism int
		Template                 struct{ Spec podSpec }
	}
}

type podSpec struct {
	Security struct {
		User int `yaml:"runAsUser"`
	} `yaml:"securityContext"`
	Containers []container
	Volumes    []struct {
		Name      string
		ConfigMap reference `yaml:"configMap"`
		Claim     struct {
			Name string `yaml:"claimName"`
		} `yaml:"persistentVolumeClaim"`
	}
}

type container struct {
	Command, Args []string
	EnvFrom       []struct {
		ConfigMap reference `yaml:"configMapRef"`
	} `yaml:"envFrom"`
	Env []struct {
		Name, Value string
		From        struct {
			Secret reference `yaml:"secretKeyRef"`
			Field  struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type reference struct{ Name, Key string }

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

type objects []object

func parse(t *testing.T, manifest []byte) (all objects) {
	for decoder := yaml.NewDecoder(bytes.NewReader(manifest)); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		all = append(all, o)
	}
}

// find goes by the start of a name, since Kustomize ends some with a hash.
func (all objects) find(t *testing.T, kind, name string) object {
	t.Helper()
	for _, o := range all {
		if o.Kind == kind && strings.HasPrefix(o.Metadata.Name, name) {
			return o
		}
	}
	t.Fatalf("there is no %s %s", kind, name)
	return object{}
}

// process is a program that runs until it ends or the test does. A failed test shows its output.
type process struct {
	*exec.Cmd
	done chan struct{}
	err  error
}

func start(t *testing.T, name string, cmd *exec.Cmd) *process {
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, time.Second
	must(t, cmd.Start())
	p := &process{Cmd: cmd, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		cmd.Process.Kill()
		<-p.done
		if t.Failed() {
			t.Logf("%s:\n%s", name, log.Bytes()[max(0, log.Len()-3000):])
		}
	})
	return p
}

const patience = 2 * time.Minute

func (p *process) wait(t *testing.T) error {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		t.Fatal("a process has not ended")
	}
	return p.err
}

// until polls a condition while the process lives.
func (p *process) until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.After(patience); !condition(); {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-p.done:
			t.Fatalf("waiting until %s, the process ended: %v", what, p.err)
		case <-deadline:
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
