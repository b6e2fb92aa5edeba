package serve_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

// occupy starts a stream of n long replies, and returns once the device has taken one step of it.
func (r *rig) occupy(ctx context.Context, n int) *http.Response {
	r.paced.Store(true)
	go func() { <-r.steps }()
	response, err := r.send(ctx, textPath, fmt.Sprintf(`{"prompt": "a", "n": %d, "max_tokens": 90, "logprobs": 0, "ignore_eos": true, "stream": true}`, n))
	must(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	return response
}

func TestADroppedClientFreesItsPlace(t *testing.T) {
	r := newRig(t)
	defer r.resume()
	ctx, drop := context.WithCancel(t.Context())
	r.occupy(ctx, queue)
	if status, answer := r.try(textPath, `{"prompt": "a"}`); status != http.StatusTooManyRequests || !strings.Contains(answer, "queue_full") {
		t.Errorf("a full queue answers %d: %s", status, answer)
	}
	drop()
	// An empty request needs a place, and no step. The replies would take 90 steps to end by themselves.
	for steps := 0; ; steps++ {
		if status, _ := r.try(textPath, "{}"); status == http.StatusBadRequest {
			return
		} else if steps == 60 {
			t.Fatal("the dropped replies go on")
		}
		select {
		case <-r.steps:
		case <-time.After(100 * time.Millisecond):
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestStoppingLetsRepliesFinish(t *testing.T) {
	r := newRig(t)
	response := r.occupy(t.Context(), 1)
	r.stop()
	r.resume()
	if events, _ := io.ReadAll(response.Body); !strings.HasSuffix(string(events), "data: [DONE]\n\n") || r.served() != nil {
		t.Errorf("the server ended with %v, and the stream with %s", r.served(), events)
	}
}

func TestAFailedDeviceEndsStreamsAndTheServer(t *testing.T) {
	r := newRig(t)
	response, failure := r.occupy(t.Context(), 1), errors.New("it caught fire")
	r.failure.Store(&failure)
	r.resume()
	if events, _ := io.ReadAll(response.Body); !strings.Contains(string(events), `it caught fire","type":"server_error"`) || !errors.Is(r.served(), failure) {
		t.Errorf("the server ended with %v, and the stream with %s", r.served(), events)
	}
}
