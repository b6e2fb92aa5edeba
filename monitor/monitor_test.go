package monitor

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/guard"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/tidwall/gjson"
)

// markup stands wherever a user or a worker has a say.
const markup = `<img src=x onerror="document.title='ran'">`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeRun is a coordinator with three streams on two GPUs, and held-out data every five steps.
type fakeRun struct {
	mu             sync.Mutex
	steps, heldOut []coordinator.Record
	watcher        *Monitor
	warnings       []error
}

type nobody struct{ coordinator.Watcher }

func (nobody) Recorded(coordinator.Record) {}
func (nobody) Rewound(int)                 {}

// start is a new process on the run's folder, which goes on from a step.
func (f *fakeRun) start(out string, step int) {
	f.watcher = New(Options{Out: out, Guard: guard.Guard{Loopback: true}, Watcher: nobody{}, Warn: func(err error) { f.warnings = append(f.warnings, err) }})
	f.watcher.Follow(f)
	f.rewind(step)
}

func (f *fakeRun) rewind(step int) {
	f.mu.Lock()
	f.steps, f.heldOut = f.steps[:step], f.heldOut[:step/5]
	f.mu.Unlock()
	f.watcher.Rewound(step)
}

func (f *fakeRun) train(steps int) {
	for range steps {
		step := len(f.steps) + 1
		fall := 1/math.Sqrt(float64(step)) + math.Sin(float64(step))/50
		r := coordinator.Record{TokensPerSecond: 60000 + 900*math.Sin(float64(step)), Metrics: model.Metrics{
			Step: step, Loss: float64(step), CE: 2 + fall, BT: 30 * fall, Diversity: 0.3 + fall/2, GradNorm: 0.5 + fall, LR: 3e-4 * fall,
			Weights: []float64{0.5, 0.3, 0.2}, Similarity: []float64{0.1, 0.4, 0.9},
		}}
		f.record(&f.steps, r)
		if step%5 == 0 {
			f.record(&f.heldOut, coordinator.Record{HeldOut: true, Metrics: model.Metrics{Step: step, Loss: float64(step), CE: 2.1 + fall}})
		}
	}
}

func (f *fakeRun) record(to *[]coordinator.Record, r coordinator.Record) {
	f.mu.Lock()
	*to = append(*to, r)
	f.mu.Unlock()
	f.watcher.Recorded(r)
}

func (f *fakeRun) History() (steps, heldOut []coordinator.Record) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.steps), slices.Clone(f.heldOut)
}

func (f *fakeRun) Status() coordinator.Status {
	gpu := func(index, first, streams int) coordinator.Device {
		return coordinator.Device{
			Info: device.Info{Backend: "cuda", Index: index, Name: "H100"}, State: "seated",
			Place:   &coordinator.Place{Seat: shard.Seat{Streams: model.Range{First: first, Len: streams}}},
			Reading: &cluster.Reading{MemoryUsed: 12 << 30, MemoryTotal: 80 << 30, Utilization: 97, Celsius: 61, Watts: 512},
		}
	}
	s := coordinator.Status{
		State: "training", Model: markup, Out: markup, Steps: 306, Settings: model.Settings{Streams: 3, Rank: 16, Batch: 64, SeqLen: 1024, Precision: "bf16"},
		Workers: []coordinator.Worker{{Name: markup + "\n\xff", Devices: []coordinator.Device{gpu(0, 0, 2), gpu(1, 2, 1)}}},
		Events:  []coordinator.Event{{Time: time.Unix(1e9, 0), Text: markup}},
	}
	s.Metrics, s.HeldOut = f.History()
	s.Metrics = append([]coordinator.Record{}, s.Metrics...)
	if s.Step = len(s.Metrics); s.Step > 0 {
		s.Weights, s.Similarity = s.Metrics[s.Step-1].Weights, s.Metrics[s.Step-1].Similarity
	}
	return s
}

func get(m *Monitor, url, key string) (int, string) {
	request, answer := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
	request.SetBasicAuth("anybody", key)
	m.ServeHTTP(answer, request)
	body, _ := io.ReadAll(answer.Body)
	return answer.Code, string(body)
}

func ExampleMonitor() {
	m := New(Options{Guard: guard.Guard{Key: "a read-only key!"}})
	m.Follow(&fakeRun{})
	for _, key := range []string{"a guess", "a read-only key!"} {
		status, body := get(m, "http://trainer/metrics", key)
		fmt.Println(status, strings.Contains(body, "ndl_steps 306"))
	}
	// Output:
	// 401 false
	// 200 true
}

func TestEveryPathIsGuarded(t *testing.T) {
	local, remote := New(Options{Guard: guard.Guard{Loopback: true}}), New(Options{Guard: guard.Guard{Key: "key"}})
	local.Follow(&fakeRun{})
	remote.Follow(&fakeRun{})
	for _, path := range []string{"/", "/page.js", "/status.json", "/metrics"} {
		for _, c := range []struct {
			monitor   *Monitor
			host, key string
			want      int
		}{{local, "localhost", "", 200}, {local, "other.example", "", 403}, {remote, "localhost", "", 401}, {remote, "other.example", "key", 200}} {
			if got, _ := get(c.monitor, "http://"+c.host+path, c.key); got != c.want {
				t.Errorf("%s%s with the key %q: got %d, want %d", c.host, path, c.key, got, c.want)
			}
		}
	}
}

func TestKey(t *testing.T) {
	token := cluster.Token(strings.Repeat("t", 32))
	t.Setenv(KeyVariable, "")
	one, _ := Key(token)
	again, _ := Key(token)
	if other, _ := Key(token + "u"); one != again || one == other || len(one) < guard.MinKey {
		t.Errorf("the keys are %q, %q and %q", one, again, other)
	}
	t.Setenv(KeyVariable, string(token))
	if _, err := Key(token); err == nil {
		t.Error("the token passed as the key")
	}
}

func TestMetrics(t *testing.T) {
	var run fakeRun
	run.start(t.TempDir(), 0)
	run.train(7)
	_, text := get(run.watcher, "http://localhost/metrics", "")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); len(problems) > 0 || err != nil {
		t.Errorf("%v %v", problems, err)
	}
	for _, line := range []string{
		"ndl_step 7", "ndl_trained_tokens 458752", "ndl_train_loss 7", "ndl_held_out_loss 5", `ndl_stream_weight{stream="1"} 0.3`, `ndl_stream_similarity{pair="1-2"} 0.9`,
		`ndl_gpu_utilization_ratio{device="cuda:1",worker="<img src=x onerror=\"document.title='ran'\">\n` + "\ufffd" + `"} 0.97`,
	} {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("there is no line %s in\n%s", line, text)
		}
	}
}

func TestCurvesCoverTheRunAndStaySmall(t *testing.T) {
	var run fakeRun
	run.start(t.TempDir(), 0)
	run.train(1300)
	run.rewind(1201)
	_, status := get(run.watcher, "http://localhost/status.json", "")
	if got := gjson.Get(status, "[curves.loss.#,curves.loss.0,curves.loss.400,held_out_curves.loss.#,held_out_curves.lr]").Raw; got != "[401,[3,2],[1201,1201],240]" {
		t.Errorf("got %s", got)
	}
}
