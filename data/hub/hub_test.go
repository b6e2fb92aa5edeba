package hub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ndlora/ndl/data/hub/hubtest"
)

func ExampleModel() {
	dir, err := Model(context.Background(), "../../testdata/models/tiny-llama", nil)
	fmt.Println(dir, err)
	// Output: ../../testdata/models/tiny-llama <nil>
}

var weights = func() []byte {
	content := make([]byte, 100_000)
	rand.NewChaCha8([32]byte{}).Read(content)
	return content
}()

func start(t *testing.T) *hubtest.Server {
	firstPause = time.Millisecond
	return hubtest.Start(t, map[string][]byte{
		"org/whole/config.json":                     []byte("{}"),
		"org/whole/tokenizer.json":                  []byte("[]"),
		"org/whole/model.safetensors":               weights,
		"org/sharded/config.json":                   []byte("{}"),
		"org/sharded/model.safetensors.index.json":  []byte(`{"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}`),
		"org/sharded/1.safetensors":                 weights[:5000],
		"org/sharded/2.safetensors":                 weights[5000:],
		"org/escaping/config.json":                  []byte("{}"),
		"org/escaping/model.safetensors.index.json": []byte(`{"weight_map": {"a": "../../../out"}}`),
		"org/pickled/config.json":                   []byte("{}"),
		"datasets/org/set/a b/train.bin":            weights,
		"datasets/org/set/README.md":                []byte("about"),
	})
}

func wantFile(t *testing.T, dir, name string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s has %d bytes (%v), and is not the %d that were served", name, len(got), err, len(want))
	}
}

func wantWhole(t *testing.T) (dir string) {
	t.Helper()
	dir, err := Model(t.Context(), "org/whole", nil)
	if err != nil {
		t.Fatal(err)
	}
	wantFile(t, dir, wholeWeights, weights)
	return dir
}

func blobPath() string {
	return filepath.Join(os.Getenv("HF_HOME"), "hub/models--org--whole/blobs", fmt.Sprintf("%x", sha256.Sum256(weights)))
}

func isWeights(r *http.Request) bool { return r.URL.Path == "/org/whole/"+wholeWeights }

func TestModelFillsTheCacheAndThenAsksNothing(t *testing.T) {
	server := start(t)
	root := filepath.Join(os.Getenv("HF_HOME"), "hub/models--org--whole")
	if dir := wantWhole(t); dir != filepath.Join(root, "snapshots", hubtest.Commit) {
		t.Errorf("the model is in %s", dir)
	}
	wantFile(t, root, "refs/main", []byte(hubtest.Commit))
	wantFile(t, "", blobPath(), weights)
	server.Requests()
	wantWhole(t)
	if asked := server.Requests(); len(asked) > 0 {
		t.Errorf("a cached model asked for %s", asked[0].URL)
	}

	os.RemoveAll(filepath.Join(root, ".no_exist")) // as in a cache that another tool filled
	server.Hub.Close()
	wantWhole(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantWhole(t)
}

func TestShardsAndTokenizerAlone(t *testing.T) {
	start(t)
	dir, err := Model(t.Context(), "org/sharded@v1", nil)
	if err != nil {
		t.Fatal(err)
	}
	wantFile(t, dir, "1.safetensors", weights[:5000])
	wantFile(t, dir, "2.safetensors", weights[5000:])
	if dir, err = Tokenizer(t.Context(), "org/whole", nil); err != nil {
		t.Fatal(err)
	}
	wantFile(t, dir, "tokenizer.json", []byte("[]"))
	if _, err := os.Stat(blobPath()); err == nil {
		t.Error("Tokenizer fetched the weights")
	}
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	server := start(t)
	os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("made-up\n"), 0o600)
	wantWhole(t)
	asked := server.Requests()
	if !slices.ContainsFunc(asked, isWeights) {
		t.Fatal("the CDN was not asked")
	}
	for _, r := range asked {
		if got := r.Header.Get("Authorization"); (got == "Bearer made-up") == isWeights(r) {
			t.Errorf("%s%s got the authorization %q", r.Host, r.URL, got)
		}
	}
}

func TestResumes(t *testing.T) {
	for name, c := range map[string]struct {
		partial []byte
		ranges  []string
	}{
		"good part": {weights[:30_000], []string{"bytes=30000-99999"}},
		"bad part":  {make([]byte, 30_000), []string{"bytes=30000-99999", "bytes=0-99999"}},
		"too long":  {make([]byte, 200_000), []string{"bytes=0-99999"}},
		"complete":  {weights, nil},
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			writeFile(blobPath()+".incomplete", c.partial)
			wantWhole(t)
			var ranges []string
			for _, r := range server.Requests() {
				if isWeights(r) {
					ranges = append(ranges, r.Header.Get("Range"))
				}
			}
			if !slices.Equal(ranges, c.ranges) {
				t.Errorf("asked for %q, want %q", ranges, c.ranges)
			}
		})
	}
}

func TestSurvivesABadServer(t *testing.T) {
	for name, misbehave := range map[string]func(w http.ResponseWriter, r *http.Request, try int){
		"cuts and ignores ranges": func(w http.ResponseWriter, _ *http.Request, try int) {
			w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
			w.Write(weights[:try*20_000])
		},
		"fails": func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(http.StatusBadGateway) },
		"limits the rate": func(w http.ResponseWriter, _ *http.Request, _ int) {
			w.Header().Set("RateLimit", `"resolvers";r=0;t=0`)
			w.Header().Set("Retry-After", "100000")
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"stalls": func(w http.ResponseWriter, r *http.Request, try int) {
			w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
			if w.Write(weights[:try*20_000]); try == 1 {
				<-r.Context().Done()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var tries atomic.Int32
			start(t).Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				if !isWeights(r) || tries.Add(1) > 3 {
					return false
				}
				misbehave(w, r, int(tries.Load()))
				return true
			})
			t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
			wantWhole(t)
		})
	}
}

func TestWrongBytesAreNeverKept(t *testing.T) {
	start(t).Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if isWeights(r) {
			w.Write(make([]byte, len(weights)))
		}
		return isWeights(r)
	})
	if _, err := Model(t.Context(), "org/whole", nil); !errors.Is(err, errChecksum) {
		t.Errorf("got %v", err)
	}
	if left, _ := filepath.Glob(blobPath() + "*"); len(left) > 0 {
		t.Errorf("%s was kept", left)
	}
}

func TestConcurrentDownloadsShareOne(t *testing.T) {
	server := start(t)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := Model(t.Context(), "org/whole", nil); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if asked := slices.DeleteFunc(server.Requests(), func(r *http.Request) bool { return !isWeights(r) }); len(asked) != 1 {
		t.Errorf("the weights were fetched %d times", len(asked))
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	start(t)
	for name, want := range map[string]string{
		"./typo":       `no model folder "./typo"`,
		"a/b/c":        `no model folder "a/b/c"`,
		"org/typo":     `no model folder "org/typo", and the hub gave no such model`,
		"hub_test.go":  "is a file",
		"org/pickled":  "only safetensors",
		"org/escaping": "leads out of the repository",
	} {
		if _, err := Model(t.Context(), name, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	if _, err := Model(t.Context(), "org/whole", nil); !errors.Is(err, errOffline) {
		t.Errorf("offline: got %v", err)
	}
}

func TestDataset(t *testing.T) {
	server, repo := start(t), Dataset("org/set", "")
	file, size, err := repo.Open(t.Context(), "a b/train.bin")
	if err != nil || size != int64(len(weights)) {
		t.Fatal(size, err)
	}
	defer file.Close()
	tail := make([]byte, 20)
	if n, err := file.ReadAt(tail, size-10); err != io.EOF || !bytes.Equal(tail[:n], weights[size-10:]) {
		t.Errorf("ReadAt gave %d bytes and %v", n, err)
	}
	if all, err := io.ReadAll(file); err != nil || !bytes.Equal(all, weights) {
		t.Errorf("Read gave %d bytes and %v", len(all), err)
	}
	if _, err := repo.Download(t.Context(), "absent", nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent file gave %v", err)
	}
	for range 2 { // the second time from the cache
		if paths, err := repo.List(t.Context()); err != nil || !slices.Equal(paths, []string{"README.md", "a b/train.bin"}) {
			t.Errorf("List gave %q and %v", paths, err)
		}
		server.Hub.Close()
	}
}
