package serve

import (
	"path/filepath"

	"github.com/ndlora/ndl/data/chat"
	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/model"
)

// Language is how a model reads text and ends it. Any number of goroutines may use it.
type Language struct {
	vocab       int
	tokenizer   *tokenizer.Tokenizer
	template    *chat.Template
	templateErr error   // only chats mind it
	ends        []int32 // the tokens that end a reply
}

// ReadLanguage reads the tokenizer and the chat template in a model's folder.
func ReadLanguage(dir string) (*Language, error) {
	t, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	shape, err := model.ReadConfig(filepath.Join(dir, "config.json"))
	if err != nil {
		return nil, err
	}
	l := &Language{vocab: shape.Vocab, tokenizer: t}
	if l.ends, err = infer.ReadEnds(dir, t.EOS()); err != nil {
		return nil, err
	}
	if l.template, l.templateErr = chat.Load(dir, t); l.templateErr == nil {
		l.ends = append(l.ends, l.template.Stops()...)
	}
	return l, nil
}

// Encode gives the ids of a text prompt. What spells a special token stays text, unless
// special is set; the text must then spell the start token too.
func (l *Language) Encode(text string, special bool) []int32 {
	if special {
		return l.tokenizer.EncodeSpecial(text)
	}
	return l.tokenizer.Append(l.tokenizer.Start(), text)
}

// CanChat returns nil if the model has a chat template that works.
func (l *Language) CanChat() error { return l.templateErr }

// EncodeChat gives the ids of a conversation, up to where the next reply begins.
func (l *Language) EncodeChat(c chat.Conversation) ([]int32, error) {
	if l.templateErr != nil {
		return nil, l.templateErr
	}
	return l.template.Prompt(c)
}
