package data

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ndlora/ndl/data/chat"
	"github.com/ndlora/ndl/packed"
	"github.com/tidwall/gjson"
)

// chatTokens gives nil for a record that is no chat, Alpaca record or pair.
func (e *encoder) chatTokens(f fields) ([]packed.Token, error) {
	for _, name := range []string{"messages", "conversations"} {
		if f.has(name) {
			return e.conversation(f, name)
		}
	}
	switch {
	case f.holdsMessages("prompt") && f.holdsMessages("completion"):
		return e.conversation(f, "prompt", "completion")
	case f.has("prompt") && f.has("completion"):
		texts, err := f.texts("system", "prompt", "completion")
		if err != nil {
			return nil, err
		}
		return e.turns(texts[0], "", texts[1], texts[2])
	case f.has("instruction") && f.has("output"):
		texts, err := f.texts("system", "instruction", "input", "output")
		if err != nil {
			return nil, err
		}
		earlier, err := f.history()
		if err != nil {
			return nil, err
		}
		return e.turns(texts[0], "\n\n", append(earlier, paragraphs(texts[1], texts[2]), texts[3])...)
	}
	return nil, nil
}

func (f fields) holdsMessages(name string) bool {
	list, _ := f.list(name)
	return len(list) > 0 && roleOf(list[0]) != ""
}

func roleOf(message gjson.Result) string {
	role, _ := fieldsOf(message).get("role")
	from, _ := fieldsOf(message).get("from")
	return strings.ToLower(role.Str + from.Str)
}

// history gives the questions and replies that precede an Alpaca record, by turns.
func (f fields) history() (texts []string, err error) {
	if value, _ := f.get("history"); value.String() == "" {
		return nil, nil
	}
	list, err := f.list("history")
	for _, turn := range list {
		pair := turn.Array()
		if len(pair) != 2 || pair[0].Type != gjson.String || pair[1].Type != gjson.String {
			return nil, fmt.Errorf(`"history" holds %.40s: each of its turns must be ["question", "reply"]`, turn.Raw)
		}
		texts = append(texts, pair[0].Str, pair[1].Str)
	}
	return texts, err
}

// texts gives an empty text for a field that is absent, and a number as it is written.
func (f fields) texts(names ...string) ([]string, error) {
	texts := make([]string, len(names))
	for i, name := range names {
		value, _ := f.get(name)
		if texts[i] = value.Str; value.Type == gjson.Number {
			texts[i] = value.Raw
		} else if value.Type != gjson.String && value.Type != gjson.Null {
			return nil, fmt.Errorf("%q is %.40s, not text", name, value.Raw)
		}
	}
	return texts, nil
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// conversation joins the messages of the named fields. Of several, only the last is learned.
func (e *encoder) conversation(f fields, names ...string) ([]packed.Token, error) {
	template, err := e.template()
	if err != nil {
		return nil, err
	}
	var messages []string
	for i, name := range names {
		list, err := f.list(name)
		if err != nil {
			return nil, err
		}
		for _, message := range list {
			if i < len(names)-1 && len(message.Map()) > 0 {
				message.Raw = `{"weight": 0, ` + message.Raw[1:]
			}
			messages = append(messages, message.Raw)
		}
	}
	if system, _ := f.get("system"); system.Str != "" && len(messages) > 0 && roleOf(gjson.Parse(messages[0])) != "system" {
		messages = slices.Insert(messages, 0, `{"role": "system", "content": `+system.Raw+`}`)
	}
	c := chat.Conversation{Messages: json.RawMessage("[" + strings.Join(messages, ",") + "]")}
	if tools, _ := f.get("tools"); tools.Type == gjson.String {
		c.Tools = json.RawMessage(tools.Str)
	} else {
		c.Tools = json.RawMessage(tools.Raw)
	}
	return template.Tokens(c)
}

// turns is a chat of prompts and replies. A model without a template can take one of each, as
// one text with the gap between them.
func (e *encoder) turns(system, gap string, texts ...string) ([]packed.Token, error) {
	template, err := e.template()
	if err == nil {
		var messages []chat.Message
		if system != "" {
			messages = append(messages, chat.Message{Role: "system", Content: system})
		}
		for turn := range slices.Chunk(texts, 2) {
			messages = append(messages, chat.Message{Role: "user", Content: turn[0]}, chat.Message{Role: "assistant", Content: turn[1]})
		}
		return template.Tokens(chat.Of(messages...))
	}
	if !errors.Is(err, chat.ErrNoTemplate) || len(texts) > 2 {
		return nil, err
	}
	eos, err := e.eos()
	if err != nil {
		return nil, err
	}
	t, _ := e.tokenizer()
	given, reply := paragraphs(system, texts[0])+gap, texts[1]
	tokens := chat.Mark(t, t.Start())
	tokens = append(tokens, chat.Mark(t, t.Encode(given+reply), given, reply)...)
	return append(tokens, packed.Token(eos)), nil
}
