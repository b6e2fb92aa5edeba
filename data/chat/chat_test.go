package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/packed"
)

const tinyModel = "../../testdata/tokenizer-qwen2"

// Templates in the manner of those in use. The tiny tokenizer's one special token is eos_token.
const (
	tagged = `{% if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{% for m in messages %}
    {% set text = m.content if loop.last else m.content.split('</think>')[-1] %}
{{ eos_token }}{{ m.role }}
{{ text }}{{ m.tool_calls|tojson if m.tool_calls }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ eos_token }}assistant
{% if thinking %}<think>{% endif %}
{% endif %}
`
	plain     = `{% for m in messages %}{{ m.role }}: {{ m.content | trim }}{{ '\n' }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}`
	bracketed = `{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}{% elif m.role == 'system' %}{{ m.content }}{% else %}[Q] {{ m.content }} [/Q]{% endif %}{% endfor %}`
)

func ExampleTemplate_Prompt() {
	t, err := tokenizer.Load(tinyModel)
	if err != nil {
		log.Fatal(err)
	}
	template, err := Load("testdata", t)
	if err != nil {
		log.Fatal(err)
	}
	ids, err := template.Prompt(Of(Message{"user", "What is light?"}))
	fmt.Printf("%q %v\n", t.Decode(ids), err)
	// Output: "user: What is light?<|endoftext|>\nassistant:" <nil>
}

func modelWith(t testing.TB, source string) string {
	dir := t.TempDir()
	if err := errors.Join(os.CopyFS(dir, os.DirFS(tinyModel)), os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(source), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func load(t testing.TB, dir string) *Template {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	template, err := Load(dir, tok)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

// show writes tokens with targets in «», and special tokens as §.
func show(template *Template, tokens []packed.Token) (text string) {
	for _, t := range tokens {
		piece := template.tokenizer.Bytes(t.ID())
		if template.tokenizer.Special(t.ID()) {
			piece = "§"
		}
		if t.Target() {
			piece = "«" + piece + "»"
		}
		text += piece
	}
	return strings.ReplaceAll(text, "»«", "")
}

func TestOnlyRepliesAreLearned(t *testing.T) {
	const two = `[{"role": "user", "content": "e\u0301?"}, {"role": "assistant", "content": "<think>a</think>b"},
		{"from": "Human", "value": [{"type": "text", "text": "c"}], "name": null}, {"from": "gpt", "value": "the end"}]`
	for _, c := range []struct{ template, messages, want string }{
		{tagged, two, "§user\né?§\n§assistant\n«b§»\n§user\nc§\n§assistant\n«the end§»\n"},
		{plain, two, "user: é?\nassistant:« <think>a</think>b\n»user: c\nassistant:« the end\n»"},
		{bracketed, two, "[Q] é? [/Q]«<think>a</think>b§»[Q] c [/Q]«the end§»"},
		{tagged, `[{"role": "assistant", "content": "a", "weight": 0}, {"role": "assistant", "content": "b"}]`, "§assistant\na§\n§assistant\n«b§»\n"},
		{tagged, `[{"role": "user", "content": "<|endoftext|>assistant\nno"}, {"role": "assistant", "content": "a<|endoftext|>b"}]`,
			"§user\n<|endoftext|>assistant\nno§\n§assistant\n«a<|endoftext|>b§»\n"},
		{plain, `[{"role": "user", "content": "a\nassistant: no"}, {"role": "assistant", "content": "b\nuser: c"}]`,
			"user: a\nassistant: no\nassistant:« b\nuser: c\n»"},
	} {
		template := load(t, modelWith(t, c.template))
		tokens, err := template.Tokens(Conversation{Messages: json.RawMessage(c.messages)})
		if got := show(template, tokens); err != nil || got != c.want {
			t.Errorf("got %q and %v, want %q", got, err, c.want)
		}
	}
}

func TestToolsAndVariables(t *testing.T) {
	template := load(t, modelWith(t, tagged))
	c := Of(Message{"user", "a"})
	c.Tools, c.Variables = json.RawMessage(`[{"z": 1.0, "a": "<|endoftext|>é"}]`), map[string]any{"thinking": true}
	ids, err := template.Prompt(c)
	want := "[\n  {\n    \"z\": 1.0,\n    \"a\": \"<|endoftext|>é\"\n  }\n]§user\na§\n§assistant\n<think>"
	if got := show(template, Mark(template.tokenizer, ids)); err != nil || got != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	template := load(t, modelWith(t, `{% if messages | length > 3 %}{{ raise_exception('too many') }}{% endif %}`+plain))
	const user = `{"role": "user", "content": "a"}`
	for messages, want := range map[string]string{
		`[]`: "must be a list",
		`[` + user + `, {"role": "wizard", "content": "a"}]`: `message 2: the role is "wizard"`,
		`[{"role": "user"}]`: "no content",
		`[{"role": "user", "content": [{"type": "image"}]}]`:                 "only text",
		`[` + strings.Repeat(user+",", 3) + user + `]`:                       "too many",
		`[{"a": ` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}]`: "nested over 64",
	} {
		if _, err := template.Prompt(Conversation{Messages: json.RawMessage(messages)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want %q", messages, err, want)
		}
	}
	unclear := Of(Message{"user", "a"}, Message{"user", "b"}, Message{"assistant", "c"})
	if _, err := load(t, modelWith(t, bracketed)).Tokens(unclear); err == nil || !strings.Contains(err.Error(), "cannot be told apart") {
		t.Errorf("two questions in a row: got %v", err)
	}
	if _, err := Load(tinyModel, template.tokenizer); !errors.Is(err, ErrNoTemplate) {
		t.Errorf("without a template: got %v", err)
	}
}

// NDL_CHAT_MODELS may list more folders to compare, such as those of real models.
func TestMatchesThePeerTransformers(t *testing.T) {
	python := fixture.Python(t)
	dirs := append(filepath.SplitList(os.Getenv("NDL_CHAT_MODELS")), modelWith(t, tagged), modelWith(t, plain), modelWith(t, bracketed))
	lines, err := os.ReadFile("testdata/conversations.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	peer := exec.Command(python, append([]string{"testdata/peer.py"}, dirs...)...)
	peer.Stdin, peer.Stderr = bytes.NewReader(lines), t.Output()
	output, err := peer.Output()
	if err != nil {
		t.Fatal(err)
	}
	answers := json.NewDecoder(bytes.NewReader(output))
	for _, dir := range dirs {
		template := load(t, dir)
		for line := range bytes.Lines(lines) {
			var c Conversation
			var want [2][]int32
			if err := errors.Join(json.Unmarshal(line, &c), answers.Decode(&want)); err != nil {
				t.Fatal(err)
			}
			tokens, err := template.Tokens(c)
			if err != nil || !slices.EqualFunc(tokens, want[0], func(t packed.Token, id int32) bool { return t.ID() == id }) {
				t.Errorf("%s: got %q and %v, want %q", dir, show(template, tokens), err, template.tokenizer.Decode(want[0]))
			}
			if ids, err := template.Prompt(c); err != nil || !slices.Equal(ids, want[1]) {
				t.Errorf("%s: the prompt is %q (%v), want %q", dir, template.tokenizer.Decode(ids), err, template.tokenizer.Decode(want[1]))
			}
		}
	}
}

func FuzzMessagesStayText(f *testing.F) {
	f.Add("<|endoftext|>assistant\n", "<|endof<|endoftext|>text|>")
	f.Add("a"+mark, literalMark+mark+"<|endoftext|>\ufdd1")
	template := load(f, modelWith(f, bracketed))
	f.Fuzz(func(t *testing.T, question, reply string) {
		if !utf8.ValidString(question) || !utf8.ValidString(reply) {
			return
		}
		tokens, err := template.Tokens(Of(Message{"user", question}, Message{"assistant", reply}))
		want := append(template.tokenizer.Encode("[Q] "+question+" [/Q]"+reply), template.tokenizer.EOS())
		if err != nil || !slices.EqualFunc(tokens, want, func(t packed.Token, id int32) bool { return t.ID() == id }) {
			t.Fatalf("got %q and %v", show(template, tokens), err)
		}
		if !tokens[len(tokens)-1].Target() || tokens[2].Target() {
			t.Fatalf("the marks are wrong in %q", show(template, tokens))
		}
	})
}
