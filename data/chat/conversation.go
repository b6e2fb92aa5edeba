package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/tidwall/gjson"
)

// maxDepth bounds the nesting of messages and tools.
const maxDepth = 64

// Conversation is what a template is given. It stays JSON because a template may read any
// field, and prints tools with their keys in order.
type Conversation struct {
	// Messages is a list in OpenAI's form (role, content) or ShareGPT's (from, value).
	Messages json.RawMessage
	// Tools is a list of the functions that the model may call, or empty.
	Tools json.RawMessage
	// Variables are switches of the template's own, such as enable_thinking.
	Variables map[string]any
}

// Message is a message that has only text.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Of makes a conversation of plain messages.
func Of(messages ...Message) Conversation {
	text, _ := json.Marshal(messages)
	return Conversation{Messages: text}
}

// roles maps the names in use to those that templates know. They pass over any other in silence.
var roles = map[string]string{
	"system": "system", "developer": "system",
	"user": "user", "human": "user",
	"assistant": "assistant", "gpt": "assistant", "model": "assistant",
	"tool": "tool", "observation": "tool", "ipython": "tool",
}

func (t *Template) messages(raw json.RawMessage) (list jinja.Value, replies []bool, err error) {
	all := gjson.ParseBytes(raw)
	if !json.Valid(raw) || !all.IsArray() || !all.Get("0").Exists() {
		return list, nil, errors.New(`the messages must be a list such as [{"role": "user", "content": "..."}]`)
	}
	list = jinja.NewList(nil)
	for i, message := range all.Array() {
		value, role, err := t.message(message)
		if err != nil {
			return list, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if list.AsList().Append(value); role == "assistant" {
			replies = append(replies, learned(message))
		}
	}
	return list, replies, nil
}

// learned is false for a reply that is switched off, as OpenAI's files or Axolotl's do it.
func learned(reply gjson.Result) bool {
	for key, field := range reply.ForEach {
		if slices.Contains([]string{"weight", "train", "training"}, strings.ToLower(key.Str)) && field.Type != gjson.Null && !field.Bool() {
			return false
		}
	}
	return true
}

func (t *Template) message(message gjson.Result) (value jinja.Value, role string, err error) {
	value = jinja.NewDict()
	var speaker, content gjson.Result
	for key, field := range message.ForEach {
		switch name := strings.ToLower(key.Str); {
		case field.Type == gjson.Null: // a table gives every message every field
		case name == "role" || name == "from":
			speaker = field
		case name == "content" || name == "value":
			content = field
		default:
			converted, err := t.convert(field, 0)
			if err != nil {
				return value, "", err
			}
			value.AsDict().Set(key.Str, converted)
		}
	}
	role, known := roles[strings.ToLower(speaker.Str)]
	if !known {
		return value, "", fmt.Errorf("the role is %.40q: use system, user, assistant or tool", speaker.String())
	}
	if !content.Exists() && !value.AsDict().Has("tool_calls") {
		return value, "", errors.New("it has no content: add some, or remove the message")
	}
	text, err := textOf(content)
	value.AsDict().Set("role", jinja.NewString(role))
	value.AsDict().Set("content", jinja.NewString(t.quote(text)))
	return value, role, err
}

// textOf joins content that comes in parts.
func textOf(content gjson.Result) (string, error) {
	var parts []string
	for _, part := range content.Array() {
		if part.IsObject() && part.Get("type").Str == "text" {
			part = part.Get("text")
		}
		if part.Type != gjson.String {
			return "", fmt.Errorf("its content holds %.60s, but ndl takes only text", part.Raw)
		}
		parts = append(parts, part.Str)
	}
	return strings.Join(parts, "\n"), nil
}

func (t *Template) parse(raw json.RawMessage) (jinja.Value, error) {
	if !json.Valid(raw) {
		return jinja.None(), errors.New("it is not JSON")
	}
	return t.convert(gjson.ParseBytes(raw), 0)
}

// convert quotes every string, and keeps the order of keys.
func (t *Template) convert(v gjson.Result, depth int) (value jinja.Value, err error) {
	switch {
	case depth > maxDepth:
		return value, fmt.Errorf("it is nested over %d deep", maxDepth)
	case v.Type == gjson.String:
		return jinja.NewString(t.quote(v.Str)), nil
	case v.Type == gjson.Number && !strings.ContainsAny(v.Raw, ".eE"):
		return jinja.NewInt(v.Int()), nil
	case v.Type != gjson.JSON:
		return jinja.FromGoValue(v.Value()), nil
	case v.IsArray():
		value = jinja.NewList(nil)
	default:
		value = jinja.NewDict()
	}
	for key, member := range v.ForEach {
		converted, err := t.convert(member, depth+1)
		if err != nil {
			return value, err
		}
		if value.IsList() {
			value.AsList().Append(converted)
		} else {
			value.AsDict().Set(t.quote(key.Str), converted)
		}
	}
	return value, nil
}
