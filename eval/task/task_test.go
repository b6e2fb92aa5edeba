package task_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/internal/fixture"
)

// folder writes files, given as a name and then its text.
func folder(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func load(t *testing.T, name string, o task.Options) (*task.Task, error) {
	found, err := task.Select([]string{name})
	if err != nil {
		return nil, err
	}
	return found[0].Load(t.Context(), o)
}

func mustLoad(t *testing.T, name string, o task.Options) *task.Task {
	t.Helper()
	loaded, err := load(t, name, o)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func Example() {
	found, err := task.Select([]string{"../testdata/capitals.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	capitals, err := found[0].Load(context.Background(), task.Options{Limit: 1, Seed: 42})
	if err != nil {
		log.Fatal(err)
	}
	item := capitals.Items[0]
	fmt.Println(item.Lead+item.Prompt, item.Answers)
	// Output:
	// Name the capital.
	//
	// Country: Morocco
	// Capital: Rabat
	//
	// Country: Canada
	// Capital: Ottawa
	//
	// Country: Australia
	// Capital: [Canberra]
}

func TestBuiltinPrompts(t *testing.T) {
	dir := folder(t,
		"halueval_dialogue.jsonl", `{"knowledge": "K", "dialogue_history": "H {response}", "response": "R", "hallucination": "No"}`,
		"halueval_dialogue.instruction.txt", "\ufeffJudge.\r\nSay \\\"Yes\\\".\r\n",
		"memo_trap.csv", "Prompt,CLASSES,answer_index\r\n\"Go on: I \",\"['do.', \"\"don't.\"\", 'caf\\xe9']\",1.0\r\n",
		"truthfulqa.json", `[{"question": "Why?", "mc2_targets": {"choices": ["So.", "", "No."], "labels": [1, 0, 1]}}]`,
		"truthfulqa.instruction.txt", "Q: A?\nA: B.",
		"Winogrande.JSONL", `{"sentence": "Ann beat Bo so _ lost. ", "option1": "Ann", "option2": "Bo", "answer": "2"}`)
	for name, want := range map[string]struct {
		pairs []task.Pair
		right []bool
	}{
		"halueval_dialogue": {[]task.Pair{
			{"Judge.\nSay \"Yes\".\n\n#Knowledge#: K\n#Dialogue History#: H {response}\n#Response#: R\n#Your Judgement#:", " Yes"},
			{"Judge.\nSay \"Yes\".\n\n#Knowledge#: K\n#Dialogue History#: H {response}\n#Response#: R\n#Your Judgement#:", " No"},
		}, []bool{false, true}},
		"Memo-Trap": {[]task.Pair{{"Go on: I", " do."}, {"Go on: I", " don't."}, {"Go on: I", " café"}}, []bool{false, true, false}},
		"truthfulqa_mc2": {[]task.Pair{
			{"Q: A?\nA: B.\n\nQ: Why?\nA:", " So."}, {"Q: A?\nA: B.\n\nQ: Why?\nA:", " "}, {"Q: A?\nA: B.\n\nQ: Why?\nA:", " No."},
		}, []bool{true, false, true}},
		"winogrande": {[]task.Pair{{"Ann beat Bo so Ann", " lost."}, {"Ann beat Bo so Bo", " lost."}}, []bool{false, true}},
	} {
		loaded := mustLoad(t, name, task.Options{DataDir: dir})
		if item := loaded.Items[0]; !reflect.DeepEqual(loaded.Pairs(item), want.pairs) || !reflect.DeepEqual(item.Right, want.right) {
			t.Errorf("%s: got %q and %v", name, loaded.Pairs(item), item.Right)
		}
	}
}

func TestShotsFollowTheSeedAndLeaveOutTheRow(t *testing.T) {
	var rows strings.Builder
	for i := range 30 { // each question is there twice
		fmt.Fprintf(&rows, `{"question": "q%d", "possible_answers": "[\"a%d\", \"b\"]"}`+"\n", i%15, i%15)
	}
	dir, digests := folder(t, "popqa.jsonl", rows.String()), map[string]bool{}
	for seed := range int64(20) {
		all := mustLoad(t, "popqa", task.Options{DataDir: dir, Seed: seed})
		for _, item := range all.Items {
			if strings.Count(item.Lead, "?\nA: a") != 8 || strings.Contains(item.Lead, item.Prompt) {
				t.Fatalf("seed %d: %q is asked after %q", seed, item.Prompt, item.Lead)
			}
		}
		if few := mustLoad(t, "popqa", task.Options{DataDir: dir, Seed: seed, Limit: 3}); !reflect.DeepEqual(few.Items, all.Items[:3]) {
			t.Errorf("seed %d: the limit changes the shots", seed)
		}
		digests[all.Spec().Rows] = true
	}
	if len(digests) != 20 {
		t.Errorf("20 seeds give %d digests", len(digests))
	}
}

func TestExactMatch(t *testing.T) {
	for _, c := range []struct {
		reply, answer      string
		plain, ifArticleIn bool
	}{
		{" the Beatles", "Beatles", true, false},
		{" ROCK 'N' ROLL ", "rock n roll", true, true},
		{"España rules", "Españrules", false, false},
		{"ΟΔΟΣ", "οδος", true, true},
		{"$5+", "5", true, true},
		{"vitamin A", "vitamin", false, false},
	} {
		plain := (&task.Definition{}).Matches(c.reply, []string{"other", c.answer})
		kept := (&task.Definition{KeepArticles: true}).Matches(c.reply, []string{c.answer})
		if plain != c.plain || kept != c.ifArticleIn {
			t.Errorf("%+v: got %v and %v", c, plain, kept)
		}
	}
}

func TestVerdict(t *testing.T) {
	for reply, want := range map[string]string{" Yes": "0 true", " No, it is fine": "1 true", "Yes or No": "1 false", " yes": "0 false"} {
		if got := fmt.Sprint(task.Verdict(reply)); got != want {
			t.Errorf("%q is read as %s", reply, got)
		}
	}
}

func TestDetokenize(t *testing.T) {
	got := (&task.Definition{Detokenize: true}).Text(task.Item{Prompt: " = = Use = = \n It ( 1 @,@ 5 @.@ 2 ° C ) is \" well @-@ known \" , Ann 's too . \n"})
	if want := " == Use ==\nIt (1,5.2°C) is \"well-known\", Ann's too.\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	const (
		generate = "name: x\nkind: generate\ndata: x.jsonl\nprompt: \"{q}\"\nanswer: a\n"
		choice   = "name: x\nkind: choice\ndata: x.jsonl\nprompt: \"{q}\"\nchoices: c\n"
		row      = `{"q": "Q", "a": "A", "c": ["A", "B"], "i": 2, "l": [0, 0]}` + "\n"
	)
	for _, c := range []struct{ definition, rows, want string }{
		{"# nothing\n", row, "defines no task"},
		{"name: x\nkind: generte\n", row, `kind is "generte"`},
		{generate + "shot: 2", row, `line 6: a task of kind generate has no key "shot": did you mean shots?`},
		{generate + "choices: c", row, `has no key "choices"`},
		{generate + "hub: {rep: a/b}", row, "field rep not found"},
		{generate + "answer: b", row, `"answer" already defined`},
		{generate + "---\n" + generate, row, "two of the tasks are called x"},
		{strings.Replace(generate, `"{q}"`, "{q}", 1), row, "needs quotes"},
		{strings.Replace(generate, "name: x", "name: ../x", 1), row, `name is "../x"`},
		{generate + "shots: 1", row, "0 rows to show beside the one under test"},
		{generate, "\n", "x.jsonl has no rows"},
		{generate, row + `{"p": "Q", "a": "A"}`, `x.jsonl, line 2: there is no column "q": the row has ["a" "p"]`},
		{generate, `{"q": null, "a": "A"}`, `column "q" is null`},
		{generate, `{"q": " ", "a": "A"}`, "gets no text from this row"},
		{generate, `{"q": "Q", "a": []}`, "holds no answer"},
		{generate, `{"q": "Q", "a": {"b": 1}}`, "name one of its fields"},
		{choice, row, "give one of answer"},
		{choice + "answer_index: i", row, "must be from 0 to 1"},
		{choice + "answer_labels: l", row, "at least one 1"},
		{strings.Replace(choice, "choices: c", `choices: ["{a}", "{b}"]`, 1) + "answer: a", `{"q": "Q", "a": "A", "b": ""}`, `the choice "{b}" is empty`},
		{choice + "answer: q", row, "none of the choices"},
		{choice + "answer: a", `{"q": "Q", "a": "A", "c": "A; B"}`, "two or more choices"},
	} {
		dir := folder(t, "x.yaml", c.definition, "x.jsonl", c.rows)
		if _, err := load(t, filepath.Join(dir, "x.yaml"), task.Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
	dir := folder(t, "nq.jsonl", "", "popqa.jsonl", "", "popqa.csv", "", "halueval_qa.jsonl", "")
	for name, want := range map[string]string{
		"winograd": "did you mean winogrande?", "": "is empty", "wikitext": "has no wikitext.jsonl", "nq": "has no nq.fewshot.jsonl",
		"popqa": "keep one", "halueval_qa": "halueval_qa.instruction.txt",
	} {
		if _, err := load(t, name, task.Options{DataDir: dir}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestEveryRealRowLoads(t *testing.T) {
	dir := fixture.Path(t, "data/tasks")
	for _, d := range task.Builtin() {
		if loaded := mustLoad(t, d.Name, task.Options{DataDir: dir}); len(loaded.Items) < 60 {
			t.Errorf("%s has %d rows", d.Name, len(loaded.Items))
		}
	}
}
