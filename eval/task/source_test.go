package task_test

import (
	"bytes"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/data/hub/hubtest"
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
	const truthfulQA, nqOpen = "datasets/truthfulqa/truthful_qa/", "datasets/google-research-datasets/nq_open/"
	pinned := task.Builtin()[4]
	server := hubtest.Start(t, map[string][]byte{
		truthfulQA + "generation/validation-00000-of-00001.parquet":           nil,
		truthfulQA + "multiple_choice/validation-00000-of-00001.parquet":      parquetOf(t, truthful{"Why?", targets{[]string{"So.", "No."}, []int32{1, 0}}}),
		nqOpen + "nq_open/train-00000-of-00001.parquet":                       parquetOf(t, train...),
		nqOpen + "nq_open/validation-00000-of-00002.parquet":                  parquetOf(t, natural{"who", []string{"Ann"}}),
		nqOpen + "nq_open/validation-00001-of-00002.parquet":                  parquetOf(t, natural{"when", []string{"1704", "May"}}),
		"datasets/pminervini/HaluEval/qa_samples/data-00000-of-00001.parquet": []byte("its instruction is missing"),
		"datasets/allenai/winogrande/README.md":                               nil,
		pinned.Preamble.GitHub:                                                []byte("doc_to_text: \"\\\n  {% set prompt_qa = '\\\n  Q: A?\\n\\\n  A: B.\\\n  '%}\\\n  {{prompt_qa + '\\n\\nQ: ' + question}}\"\n"),
	})
	t.Setenv("NDL_GITHUB_ENDPOINT", server.Hub.URL)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	for name, want := range map[string]string{"halueval_qa": "404", "winogrande": "has no file like winogrande_xl/validation-*.parquet"} {
		if _, err := load(t, name, task.Options{}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--data-dir") {
			t.Errorf("%s: want %q, got %v", name, want, err)
		}
	}
	for _, cached := range []bool{false, true} {
		want := []task.Item{{Lead: "Q: A?\nA: B.\n\n", Prompt: "Q: Why?\nA:", Choices: []string{"So.", "No."}, Right: []bool{true, false}, Answers: []string{"So."}}}
		if got := mustLoad(t, "truthfulqa_mc1", task.Options{}).Items; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
		nq := mustLoad(t, "nq", task.Options{}).Items
		if len(nq) != 2 || !reflect.DeepEqual(nq[1].Answers, []string{"1704", "May"}) || strings.Count(nq[1].Lead, "?\nA: first\n") != 8 {
			t.Errorf("got %+v", nq)
		}
		asked := server.Requests()
		atPin := func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/resolve/"+pinned.Hub.Revision+"/") }
		if cached && len(asked) > 0 || !cached && !slices.ContainsFunc(asked, atPin) {
			t.Errorf("with cached %v there were %d requests, or none for the pinned commit", cached, len(asked))
		}
	}
}
