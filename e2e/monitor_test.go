//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var statusPage = regexp.MustCompile(`status page: http://\S+:(\d+)`)

// fetch gets a path of a coordinator's third port over loopback, under any Host.
func fetch(t *testing.T, c *process, path, host, key string) (int, string) {
	t.Helper()
	c.says("status page")
	request, _ := http.NewRequest(http.MethodGet, "http://127.0.0.1:"+statusPage.FindStringSubmatch(c.stderr.String())[1]+path, nil)
	request.Host, request.Close = host, true
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func TestMonitoringFollowsARunThroughACrash(t *testing.T) {
	s := newSite(t, small(t)...)
	first := s.up(local("--checkpoint-every", "7")...)
	s.hold(first)
	first.kill()

	second := s.up("--checkpoint-every", "7")
	w := s.worker()
	second.says("training from")
	s.hold(w)
	if _, metrics := fetch(t, second, "/metrics", "localhost", ""); !strings.Contains(metrics, `ndl_stream_similarity{pair="0-1"}`) {
		t.Errorf("the metrics are\n%s", metrics)
	}
	if _, status := fetch(t, second, "/status.json", "localhost", ""); !strings.Contains(status, fmt.Sprintf(`"ce":[[1,%v],[2,`, s.records("metrics.jsonl")[0].CE)) {
		t.Errorf("the curves do not begin with the first process's steps: %s", status)
	}
	if code, _ := fetch(t, second, "/", "other.example", ""); code != http.StatusForbidden {
		t.Errorf("a foreign Host gets %d", code)
	}
	w.resume()
	second.succeeds()

	files, _ := filepath.Glob(s.path("tensorboard", "train", "*tfevents*"))
	written := 0
	for _, file := range files {
		events, _ := os.ReadFile(file)
		written += bytes.Count(events, []byte("grad_norm"))
	}
	if written != steps() {
		t.Errorf("TensorBoard's files hold %d steps, want %d", written, steps())
	}
}

func TestOffLoopbackOnlyTheProbesAreOpen(t *testing.T) {
	s := newSite(t, small(t)...)
	s.address = "0.0.0.0:0"
	c := s.up("--advertise", "127.0.0.1")
	key := strings.TrimSpace(s.command(nil, "ndl-coord", "key").succeeds())
	token := strings.TrimSpace(s.command(nil, "ndl-coord", "token").succeeds())
	for _, try := range []struct {
		path, key string
		want      int
	}{{"/healthz", "", 200}, {"/", "", 401}, {"/metrics", token, 401}, {"/metrics", key, 200}, {"/", key, 200}} {
		if code, _ := fetch(t, c, try.path, "trainer", try.key); code != try.want {
			t.Errorf("%s gets %d, want %d", try.path, code, try.want)
		}
	}
	c.neverSaid(key)
}
