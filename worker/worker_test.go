package worker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/worker"
)

var keys = cluster.Token("any text of 32 characters or more").Keys

// welcoming is a coordinator that gives every worker one answer, and serves any file as one byte.
func welcoming(welcome cluster.Welcome) *cluster.Server {
	k, err := keys()
	if err != nil {
		log.Fatal(err)
	}
	s, err := cluster.Listen(cluster.Address{Host: "127.0.0.1"}, "", k)
	if err != nil {
		log.Fatal(err)
	}
	s.Serve(cluster.Coordinator, func(string) io.ReaderAt { return strings.NewReader("x") })
	go func() {
		for {
			select {
			case a := <-s.Receive():
				if a.Hello != nil {
					s.Answer(a.Hello, welcome)
				}
			case <-s.Done():
				return
			}
		}
	}()
	return s
}

func Example() {
	coordinator := welcoming(cluster.Welcome{Dismissal: &cluster.Dismissal{Then: cluster.Succeed}})
	defer coordinator.Close()

	err := worker.Run(context.Background(), worker.Options{
		Devices: []device.Offer{cpu.Offer()}, Coordinator: coordinator.Address, Keys: keys, Wait: time.Minute,
	})
	fmt.Println("done:", err == nil)
	// Output: done: true
}

func TestAFetchedModelIsChecked(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", filepath.Join(home, "cache"))
	for want, m := range map[string]cluster.Model{
		"lies outside the model's folder": {Fingerprint: "abcd", Files: []cluster.File{{Name: "../../../../stray", Size: 1}}},
		`"../.." is not a model's`:        {Fingerprint: "../.."},
		`"." is not a model's`:            {Fingerprint: "."},
		"has changed":                     {Fingerprint: "abcd", Files: []cluster.File{{Name: "config.json", Size: 2}}},
		"config.json":                     {Fingerprint: "abcd", Files: []cluster.File{{Name: "config.json", Size: 1}}},
	} {
		s := welcoming(cluster.Welcome{Run: "run", Model: m})
		err := worker.Run(t.Context(), worker.Options{Devices: []device.Offer{cpu.Offer()}, Coordinator: s.Address, Keys: keys, Wait: time.Minute})
		s.Close()
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := os.Stat(filepath.Join(home, "stray")); err == nil {
		t.Error("a file was written outside the cache")
	}
}

func TestAWorkerWaitsForItsToken(t *testing.T) {
	s := welcoming(cluster.Welcome{Dismissal: &cluster.Dismissal{Then: cluster.Succeed}})
	defer s.Close()
	asked := 0
	o := worker.Options{Devices: []device.Offer{cpu.Offer()}, Coordinator: s.Address, Keys: func() (*cluster.Keys, error) {
		if asked++; asked < 3 {
			return nil, cluster.ErrNoToken
		}
		return keys()
	}}
	if err := worker.Run(t.Context(), o); !errors.Is(err, cluster.ErrNoToken) {
		t.Errorf("with no time to wait: %v", err)
	}
	o.Wait = time.Minute
	if err := worker.Run(t.Context(), o); err != nil {
		t.Errorf("once the coordinator has made it: %v", err)
	}
}
