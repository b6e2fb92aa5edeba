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
	prompt, _ := f.get("prompt")
	switch {
	case f.has("prompt") && f.has("completion") && prompt.IsArray():
		return e.conversation(f, "prompt", "completion")
	case f.has("prompt") && f.has("completion"):
		texts, err := f.texts("system", "prompt", "completion")
		if err != nil {
			return nil, err
		}
		return e.pair(texts[0], texts[1], "", texts[2])
	case f.has("instruction") && f.has("output"):
		texts, err := f.texts("system", "instruction", "input", "output")
		if err != nil {
			return nil, err
		}
		return e.pair(texts[0], paragraphs(texts[1], texts[2]), "\n\n", texts[3])
	}
	return nil, nil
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
	if system, _ := f.get("system"); system.Str != "" && len(messages) > 0 && !strings.Contains(gjson.Get(messages[0], "[role,from]").Raw, `"system"`) {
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

// pair is a chat of one turn. A model without a template gets it as one text, with the gap
// between prompt and reply.
func (e *encoder) pair(system, prompt, gap, reply string) ([]packed.Token, error) {
	template, err := e.template()
	if err == nil {
		messages := []chat.Message{{Role: "system", Content: system}, {Role: "user", Content: prompt}, {Role: "assistant", Content: reply}}
		if system == "" {
			messages = messages[1:]
		}
		return template.Tokens(chat.Of(messages...))
	}
	if !errors.Is(err, chat.ErrNoTemplate) {
		return nil, err
	}
	eos, err := e.eos()
	if err != nil {
		return nil, err
	}
	t, _ := e.tokenizer()
	given := paragraphs(system, prompt) + gap
	tokens := chat.Mark(t, t.Start())
	tokens = append(tokens, chat.Mark(t, t.Encode(given+reply), given, reply)...)
	return append(tokens, packed.Token(eos)), nil
}
