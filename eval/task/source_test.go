package task_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ndlora/ndl/eval/task"
	"github.com/parquet-go/parquet-go"
)

func parquetOf[Row any](t *testing.T, rows ...Row) []byte {
	var file bytes.Buffer
	if err := parquet.Write(&file, rows); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// serve stands in for the hub and for GitHub. It knows each task's files at its pinned revision and at no other.
func serve(t *testing.T, files map[string]map[string][]byte, instructions map[string]string) *httptest.Server {
	mux := http.NewServeMux()
	for _, d := range task.Builtin() {
		var siblings []map[string]string
		for name, content := range files[d.Name] {
			siblings = append(siblings, map[string]string{"rfilename": name})
			mux.HandleFunc("/datasets/"+d.Hub.Repo+"/resolve/"+d.Hub.Revision+"/"+name, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
				w.Header().Set("X-Repo-Commit", d.Hub.Revision)
				http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
			})
		}
		if siblings != nil {
			mux.HandleFunc("/api/datasets/"+d.Hub.Repo+"/revision/"+d.Hub.Revision, func(w http.ResponseWriter, _ *http.Request) {
				json.NewEncoder(w).Encode(map[string]any{"sha": d.Hub.Revision, "siblings": siblings})
			})
		}
		if text, ok := instructions[d.Name]; ok {
			mux.HandleFunc("/"+d.Preamble.GitHub, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })
		}
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	caches := t.TempDir()
	for name, value := range map[string]string{
		"HF_ENDPOINT": server.URL, "NDL_GITHUB_ENDPOINT": server.URL, "HF_HUB_OFFLINE": "", "HF_TOKEN": "",
		"HF_HOME": caches, "HF_HUB_CACHE": caches, "XDG_CACHE_HOME": caches, "HOME": caches,
	} {
		t.Setenv(name, value)
	}
	return server
}

func TestRowsComeFromTheHubAndThenFromTheCache(t *testing.T) {
	type targets struct {
		Choices []string `parquet:"choices,list"`
		Labels  []int32  `parquet:"labels,list"`
	}
	type truthful struct {
		Question string  `parquet:"question"`
		Targets  targets `parquet:"mc1_targets"`
	}
	type natural struct {
		Question string   `parquet:"question"`
		Answer   []string `parquet:"answer,list"`
	}
	var train []natural
	for i := range 8 {
		train = append(train, natural{fmt.Sprint("shot ", i), []string{"first", "second"}})
	}
	server := serve(t, map[string]map[string][]byte{
		"truthfulqa_mc1": {
			"generation/validation-00000-of-00001.parquet":      nil,
			"multiple_choice/validation-00000-of-00001.parquet": parquetOf(t, truthful{"Why?", targets{[]string{"So.", "No."}, []int32{1, 0}}}),
		},
		"nq": {
			"nq_open/train-00000-of-00001.parquet":      parquetOf(t, train...),
			"nq_open/validation-00000-of-00002.parquet": parquetOf(t, natural{"who", []string{"Ann"}}),
			"nq_open/validation-00001-of-00002.parquet": parquetOf(t, natural{"when", []string{"1704", "May"}}),
		},
		"halueval_qa": {"qa_samples/data-00000-of-00001.parquet": []byte("unread")},
		"winogrande":  {"README.md": nil},
	}, map[string]string{
		"truthfulqa_mc1": "task: t\ndoc_to_text: \"\\\n  {% set prompt_qa = '\\\n  Q: A?\\n\\\n  A: B.\\\n  '%}\\\n  {{prompt_qa + '\\n\\nQ: ' + question}}\"\n",
	})
	for name, want := range map[string]string{"halueval_qa": "404", "winogrande": "has no file like winogrande_xl/validation-*.parquet"} {
		if _, err := load(t, name, task.Options{}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--data-dir") {
			t.Errorf("%s: want %q, got %v", name, want, err)
		}
	}
	for range 2 {
		want := []task.Item{{Lead: "Q: A?\nA: B.\n\n", Prompt: "Q: Why?\nA:", Choices: []string{"So.", "No."}, Right: []bool{true, false}, Answers: []string{"So."}}}
		if got := mustLoad(t, "truthfulqa_mc1", task.Options{}).Items; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
		nq := mustLoad(t, "nq", task.Options{}).Items
		if len(nq) != 2 || !reflect.DeepEqual(nq[1].Answers, []string{"1704", "May"}) || strings.Count(nq[1].Lead, "?\nA: first\n") != 8 {
			t.Errorf("got %+v", nq)
		}
		server.Close()
	}
}
