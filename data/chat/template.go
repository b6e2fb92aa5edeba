package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/tidwall/gjson"
)

// ErrNoTemplate is the error of Load for a model that was not made to chat.
var ErrNoTemplate = errors.New("the model has no chat template: use an instruction-tuned model, or put a chat_template.jinja into its folder")

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	tokenizer *tokenizer.Tokenizer
	jinja     *jinja.Template
	turn      turn
	turnErr   error // why turn is unknown, which only training minds
}

// Load reads chat_template.jinja, or else the template in tokenizer_config.json.
func Load(dir string, t *tokenizer.Tokenizer) (*Template, error) {
	path := filepath.Join(dir, "chat_template.jinja")
	text, err := os.ReadFile(path)
	source := string(text)
	if errors.Is(err, fs.ErrNotExist) {
		path = filepath.Join(dir, "tokenizer_config.json")
		text, err = os.ReadFile(path)
		found := gjson.GetBytes(text, "chat_template")
		if found.IsArray() {
			found = found.Get(`#(name=="default").template`)
		}
		source = found.Str
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if source == "" {
		return nil, ErrNoTemplate
	}
	// Jinja reads every line ending as "\n", and drops the last.
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	source = tojsonFilter.ReplaceAllString(source, "| python_json") // the library's own filters cannot be replaced
	template := &Template{tokenizer: t}
	if template.jinja, err = jinja.Compile(strings.TrimPrefix(source, "\ufeff")); err != nil {
		return nil, fmt.Errorf("the chat template in %s: %w", path, err)
	}
	template.turn, template.turnErr = template.probe()
	return template, nil
}

// Prompt gives the ids of a conversation and of the template's cue for the next reply.
func (t *Template) Prompt(c Conversation) ([]int32, error) {
	text, _, err := t.render(c, true)
	return t.encode(text), err
}

// Stops gives the ids that end a reply.
func (t *Template) Stops() (ids []int32) {
	if eos := t.tokenizer.EOS(); eos >= 0 {
		ids = append(ids, eos)
	}
	if start, _, id := t.tokenizer.FindSpecial(t.turn.close); start >= 0 && id != t.tokenizer.EOS() {
		ids = append(ids, id)
	}
	return ids
}

// render gives quoted text (see quote.go), and for each reply whether it is to be learned.
func (t *Template) render(c Conversation, cue bool) (text string, replies []bool, err error) {
	defer func() { // the library asserts the types of some values without asking
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the chat template failed: %v", cause)
		}
	}()
	values := map[string]jinja.Value{"documents": jinja.None(), "tools": jinja.None()}
	for role, spelling := range t.tokenizer.Roles() {
		values[role] = jinja.NewString(spelling)
	}
	for name, variable := range c.Variables {
		raw, err := json.Marshal(variable)
		if err == nil {
			values[name], err = t.parse(raw)
		}
		if err != nil {
			return "", nil, fmt.Errorf("the template variable %s: %w", name, err)
		}
	}
	if len(c.Tools) > 0 {
		if values["tools"], err = t.parse(c.Tools); err != nil {
			return "", nil, fmt.Errorf("tools: %w", err)
		}
	}
	if values["messages"], replies, err = t.messages(c.Messages); err != nil {
		return "", nil, err
	}
	values["add_generation_prompt"] = jinja.NewBool(cue)
	values["python_json"] = jinja.NewCallable("tojson", toJSON)
	if text, err = t.jinja.RenderValues(values); err != nil {
		return "", nil, fmt.Errorf("the chat template refuses the conversation: %w", err)
	}
	return text, replies, nil
}
