package data

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/packed"
)

func chatModel(t testing.TB) string {
	dir := t.TempDir()
	os.CopyFS(dir, os.DirFS(tinyModel))
	write(t, dir, "chat_template.jinja", "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}{{ eos_token }}{% endfor %}"+
		"{% if add_generation_prompt %}<assistant>\n{% endif %}")
	return dir
}

// show writes ¶ where a document opens, given tokens in (), and the special token as §.
func show(tok *tokenizer.Tokenizer, tokens []packed.Token) (text string) {
	for _, t := range tokens {
		piece := tok.Bytes(t.ID())
		if tok.Special(t.ID()) {
			piece = "§"
		}
		if t&packed.Given != 0 {
			piece = "(" + piece + ")"
		}
		if t&packed.Opens != 0 {
			piece = "¶" + piece
		}
		text += piece
	}
	return strings.ReplaceAll(text, ")(", "")
}

func TestKindsOfRecord(t *testing.T) {
	tok, _ := tokenizer.Load(tinyModel)
	chats := chatModel(t)
	const oneTurn = "¶(<user>\nQ§<assistant>\n)A§"
	for _, c := range []struct{ name, content, field, model, want string }{
		{"a.jsonl", `{"text": "a<|endoftext|>"}` + "\n" + `{"text": ""}`, "", tinyModel, "¶a<|endoftext|>§¶§"},
		{"a.txt", "\ufeffa\r\n\r\nb", "", tinyModel, "¶a\n\nb§"},
		{"a.csv", "id;Text\n1;a, b\n", "", tinyModel, "¶a, b§"},
		{"a.csv", "input_ids\n\"[65, 66]\"\n", "", tinyModel, "¶ab"},
		{"a.jsonl", `{"input_ids": [1], "body": "a"}`, "body", tinyModel, "¶a§"},
		{"a.jsonl", `{"page": {"body": "a"}}`, "page.body", tinyModel, "¶a§"},
		{"a.jsonl", `{"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]}`, "", chats, oneTurn},
		{"a.jsonl", `{"system": "S", "conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}], "tools": ""}`, "", chats,
			"¶(<system>\nS§<user>\nQ§<assistant>\n)A§"},
		{"a.jsonl", `{"System": "S", "Messages": [{"Role": "System", "Content": "S"}, {"ROLE": "user", "Content": "Q"}, {"From": "gpt", "Value": "A"}]}`, "", chats,
			"¶(<system>\nS§<user>\nQ§<assistant>\n)A§"},
		{"a.jsonl", `{"messages": [{"role": "assistant", "content": "Q", "train": false}, {"role": "assistant", "content": "A", "train": true}]}`, "", chats,
			"¶(<assistant>\nQ§<assistant>\n)A§"},
		{"a.csv", "prompt,completion\nQ,A", "", chats, oneTurn},
		{"a.tsv", "prompt\tcompletion\n" + `[{"role": "user", "content": "Q"}]` + "\t" + `[{"role": "assistant", "content": "A"}]`, "", chats, oneTurn},
		{"a.csv", "prompt,completion\n[1],[2]", "", chats, "¶(<user>\n[1]§<assistant>\n)[2]§"},
		{"a.json", `[{"instruction": "Q", "output": "A", "history": [["q", "a"]]}]`, "", chats, "¶(<user>\nq§<assistant>\n)a§(<user>\nQ§<assistant>\n)A§"},
		{"a.csv", "instruction,output,history\nQ,A,\nQ,A,[]", "", chats, oneTurn + oneTurn},
		{"a.json", `[{"instruction": "Q", "input": "", "output": "A", "text": "all of it"}]`, "", chats, oneTurn},
		{"a.json", `[{"instruction": "Q", "input": "I", "output": 4}]`, "", chats, "¶(<user>\nQ\n\nI§<assistant>\n)4§"},
		{"a.jsonl", `{"prompt": [{"role": "assistant", "content": "Q"}], "completion": [{"role": "assistant", "content": "A"}]}`, "", chats,
			"¶(<assistant>\nQ§<assistant>\n)A§"},
		{"a.jsonl", `{"prompt": "Q: ", "completion": "the end"}`, "", tinyModel, "¶(Q:) the end§"},
		{"a.jsonl", `{"instruction": "Q", "output": "A"}`, "", tinyModel, "¶(Q\n\n)A§"},
	} {
		tokens, err := tokenize(t, Options{Sources: []string{write(t, t.TempDir(), c.name, c.content)}, TextField: c.field, Model: c.model})
		if got := show(tok, tokens); err != nil || got != c.want {
			t.Errorf("%s: got %q and %v, want %q", c.content, got, err, c.want)
		}
	}
}

func TestALargeTextIsOneDocument(t *testing.T) {
	sample := readFile(t, fixture.Path(t, "models/sample.txt"))
	text := strings.Repeat(sample, 3) + strings.Repeat("e\u0301中", 100_000) + strings.Repeat("文，", 50_000) + strings.Repeat("12 \n ", 60_000)
	path := write(t, t.TempDir(), "a.txt", text)
	for _, model := range []string{tinyModel, fixture.Path(t, "models/tiny-llama")} {
		tok, _ := tokenizer.Load(model)
		var want []packed.Token
		for _, id := range append(tok.Encode(text), tok.EOS()) {
			want = append(want, packed.Token(id))
		}
		want[0] |= packed.Opens
		if got, err := tokenize(t, Options{Sources: []string{path}, Model: model}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %d tokens and %v, want %d", model, len(got), err, len(want))
		}
	}
}

func TestBadDataNamesTheCauseAndTheFix(t *testing.T) {
	chats := chatModel(t)
	for _, c := range []struct {
		name, content, model string
		want                 []string
	}{
		{"a.jsonl", `{"text": "a"}` + "\n" + `{"body": "b"}`, tinyModel, []string{"a.jsonl, line 2", `"body"`, "--text-field"}},
		{"a.jsonl", `{"text": null}`, tinyModel, []string{`"text" (null)`}},
		{"a.jsonl", `{"text": ["a"]}`, tinyModel, []string{"not text"}},
		{"a.jsonl", `{"input_ids": [1, 1000]}`, "", []string{"id 1000", "vocab_size of 1000"}},
		{"a.jsonl", `{"input_ids": [1, -1]}`, "", []string{"input_ids[1] is -1"}},
		{"a.jsonl", `{"input_ids": [1.5]}`, "", []string{"input_ids[0] is 1.5"}},
		{"a.jsonl", `{"input_ids": [4294967297]}`, "", []string{"not a token id"}},
		{"a.jsonl", `{"input_ids": [1, 2, 3], "labels": [2, 3, -100]}`, "", []string{"unshifted"}},
		{"a.jsonl", `{"input_ids": [1, 2]}`, "", []string{"too little data", "2 tokens", "--seq-len"}},
		{"a.jsonl", "", "", []string{"a.jsonl holds no documents"}},
		{"a.csv", "Title,\ntext,\na,\n", tinyModel, []string{`"Title"`, "title above"}},
		{"a.jsonl", `{"text": "a"}`, t.TempDir(), []string{"tokenizer.json"}},
		{"a.jsonl", `{"messages": [{"role": "user", "content": "a"}]}`, tinyModel, []string{"no chat template"}},
		{"a.jsonl", `{"messages": [{"role": "user", "content": "a"}]}`, chats, []string{"line 1", "no reply"}},
		{"a.jsonl", `{"instruction": "Q", "output": "A", "history": ["q"]}`, chats, []string{`"history" holds "q"`}},
		{"a.jsonl", `{"instruction": "Q", "output": "A", "history": [["q", "a"]]}`, tinyModel, []string{"no chat template"}},
		{"a.txt", strings.Repeat("a b\n", 50_000) + "caf\xe9", tinyModel, []string{"a.txt, line 50001", "UTF-8"}},
		{"a.xlsx", "", "", []string{"no known format", ".csv"}},
	} {
		_, err := Open(t.Context(), Options{Sources: []string{write(t, t.TempDir(), c.name, c.content)}, Model: c.model, Vocab: 1000, SeqLen: 64})
		wantError(t, err, c.want...)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"input_ids": [1, 2], "labels": [-100, 2]}`)
	f.Add(`{"system": "s", "messages": [{"role": "user", "content": "a"}, {"from": "gpt", "value": [{"type": "text", "text": "b"}]}], "tools": "[1]"}`)
	f.Add(`{"prompt": [{"role": "user", "content": "a"}], "completion": [{"role": "assistant", "content": "b"}]}`)
	f.Add(`{"instruction": "a", "input": 1, "output": "c"}`)
	f.Add(`{"prompt": "", "completion": ""}`)
	encoders := []*encoder{newEncoder(Options{Model: chatModel(f), Vocab: 1000}), newEncoder(Options{Model: tinyModel, Vocab: 1000})}
	f.Fuzz(func(t *testing.T, line string) {
		for _, e := range encoders {
			var b batch
			if e.addRecord(&b, records.Record{JSON: []byte(line)}) != nil {
				continue
			}
			for i, token := range b.tokens {
				if token.ID() >= 1000 || (token&packed.Opens != 0) != (i == 0) {
					t.Fatalf("token %d is %x", i, token)
				}
			}
		}
	})
}
