package serve_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/internal/guard"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/serve"
	"github.com/ndlora/ndl/serve/servetest"
	"github.com/tidwall/gjson"
)

const (
	window, queue = 96, 8
	textPath      = "/v1/completions"
	chatPath      = "/v1/chat/completions"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a server of the models one, three and tiny, on a CPU that a test can hold up or break.
type rig struct {
	device.Device
	t      *testing.T
	url    string
	stop   func()
	served func() error // waits for Serve

	paced   atomic.Bool // each step waits to be taken from steps
	steps   chan struct{}
	failure atomic.Pointer[error]
}

func (r *rig) Embed(x device.Tensor, table device.Weight, ids device.Tensor) {
	if r.paced.Load() {
		r.steps <- struct{}{}
	}
	r.Device.Embed(x, table, ids)
}

// resume lets the device run freely again.
func (r *rig) resume() {
	r.paced.Store(false)
	go func() {
		select {
		case <-r.steps:
		case <-r.t.Context().Done():
		}
	}()
}

func (r *rig) Sync() error {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return r.Device.Sync()
}

func newRig(t *testing.T) *rig {
	r, dir := &rig{t: t, steps: make(chan struct{})}, servetest.Folders(t)
	base, err := model.Open(filepath.Join(dir, "tiny"))
	must(t, err)
	defer base.Close()
	models := []serve.Model{{Name: "one", Streams: 1}, {Name: "three", Streams: 3}, {Name: "tiny", Streams: 1, Base: true}}
	adapters := make([]*model.Adapter, len(models))
	for i, m := range models[:2] {
		saved, err := model.OpenAdapter(filepath.Join(dir, m.Name))
		must(t, err)
		adapters[i], err = saved.Load(base)
		must(t, err)
	}
	offer := cpu.Offer()
	offer.Open = func(precision device.Type) (d device.Device, err error) {
		r.Device, err = cpu.Offer().Open(precision)
		return r, err
	}
	engine, err := infer.Start(offer, base, adapters, infer.Options{Precision: device.F32, Window: window})
	must(t, err)
	t.Cleanup(engine.Close)
	language, err := serve.ReadLanguage(filepath.Join(dir, "tiny"))
	must(t, err)
	g := serve.NewGenerator(engine, language)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		result <- serve.NewServer(g, serve.Options{Models: models, Queue: queue, Guard: guard.Guard{Loopback: true}}).Serve(ctx, listener)
	}()
	r.url, r.stop, r.served = "http://"+listener.Addr().String(), stop, sync.OnceValue(func() error { return <-result })
	t.Cleanup(func() { r.served() })
	return r
}

// send is a POST, or a GET if there is no body.
func (r *rig) send(ctx context.Context, path, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, _ := http.NewRequestWithContext(ctx, method, r.url+path, strings.NewReader(body))
	request.Close = true
	return http.DefaultClient.Do(request)
}

func (r *rig) try(path, body string) (status int, answer string) {
	r.t.Helper()
	response, err := r.send(r.t.Context(), path, body)
	if err != nil {
		r.t.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// ask returns an answer, or the chunks of a stream as a list.
func (r *rig) ask(path, body string) gjson.Result {
	r.t.Helper()
	status, answer := r.try(path, body)
	if events, done := strings.CutSuffix(answer, "\n\ndata: [DONE]\n\n"); done {
		answer = "[" + strings.ReplaceAll(strings.TrimPrefix(events, "data: "), "\n\ndata: ", ",") + "]"
	}
	if status != http.StatusOK || !gjson.Valid(answer) {
		r.t.Errorf("%s: status %d: %s", body, status, answer)
	}
	return gjson.Parse(answer)
}

// expect takes pairs of a path and the JSON that must be there.
func expect(t *testing.T, answer gjson.Result, pairs ...string) {
	t.Helper()
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if got := answer.Get(pairs[0]).Raw; got != pairs[1] {
			t.Errorf("%s is %s, want %s, in %.2000s", pairs[0], got, pairs[1], answer.Raw)
		}
	}
}

func joined(pieces gjson.Result) (text string) {
	for _, piece := range pieces.Array() {
		text += piece.Str
	}
	return text
}
