package deploy_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// apiServer starts etcd and kube-apiserver on loopback, and returns a kubectl for them.
func apiServer(t *testing.T) func(stdin []byte, args ...string) (string, error) {
	dir, token := t.TempDir(), rand.Text()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	keyFile, tokenFile := filepath.Join(dir, "key.pem"), filepath.Join(dir, "tokens.csv")
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600))
	must(t, os.WriteFile(tokenFile, []byte(token+",admin,admin,system:masters\n"), 0o600))

	const etcd, address = "http://127.0.0.1:2379", "https://127.0.0.1:6443"
	start(t, "etcd", exec.Command("etcd", "--data-dir", filepath.Join(dir, "etcd"),
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", "http://127.0.0.1:2380"))
	server := start(t, "kube-apiserver", exec.Command("kube-apiserver", "--etcd-servers", etcd, "--cert-dir", dir,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", "10.0.0.0/24", "--token-auth-file", tokenFile, "--service-account-issuer", address,
		"--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile))

	kubectl := func(stdin []byte, args ...string) (string, error) {
		cmd := exec.Command("kubectl", append([]string{
			"--kubeconfig", os.DevNull, "--cache-dir", dir, "--server", address, "--token", token,
			"--certificate-authority", filepath.Join(dir, "apiserver.crt"), "--warnings-as-errors",
		}, args...)...)
		cmd.Stdin = bytes.NewReader(stdin)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	server.until(t, "the API server is ready", func() bool {
		_, err := kubectl(nil, "get", "--raw", "/readyz")
		return err == nil
	})
	return kubectl
}

func TestAnAPIServerTakesEveryOverlay(t *testing.T) {
	binaries(t)
	kubectl := apiServer(t)
	// In this namespace, a pod that breaks the strictest security standard draws a warning, which fails.
	if out, err := kubectl([]byte(`{"apiVersion": "v1", "kind": "Namespace",
		"metadata": {"name": "ndl", "labels": {"pod-security.kubernetes.io/warn": "restricted"}}}`), "create", "-f", "-"); err != nil {
		t.Fatal(out)
	}
	apply := func(manifest []byte) (string, error) {
		return kubectl(manifest, "apply", "--namespace", "ndl", "--dry-run=server", "-f", "-")
	}

	overlays, err := os.ReadDir("overlays")
	must(t, err)
	for _, overlay := range overlays {
		t.Run(overlay.Name(), func(t *testing.T) {
			manifest := render(t, overlay.Name())
			if out, err := apply(manifest); err != nil {
				t.Error(out)
			}
			all := parse(t, manifest)
			awaited, job := all.find(t, "ConfigMap", "ndl-inputs").Data["WORKERS"], all.find(t, "Job", "ndl-workers").Spec
			if awaited != strconv.Itoa(job.Completions) || job.Completions != job.Parallelism {
				t.Errorf("the coordinator waits for %s workers, and the Job runs %d of %d", awaited, job.Parallelism, job.Completions)
			}
		})
	}

	t.Run("and refuses a broken one", func(t *testing.T) {
		manifest := string(render(t, "cpu"))
		for _, edit := range [][2]string{
			{"completionMode:", "completionMood:"}, {"restartPolicy: Never", "restartPolicy: OnFailure"}, {"runAsNonRoot: true", "runAsNonRoot: false"},
		} {
			if _, err := apply([]byte(strings.ReplaceAll(manifest, edit[0], edit[1]))); err == nil {
				t.Errorf("the server took %q", edit[1])
			}
		}
	})
}
