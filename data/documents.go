package data

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ndlora/ndl/data/chat"
	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/packed"
	"github.com/tidwall/gjson"
)

// IgnoredLabel is PyTorch's mark for a token that the loss is not taken on.
const IgnoredLabel = -100

var errNoField = errors.New("call a pair of them prompt and completion, or name the one to train on with --text-field")

// encoder turns documents into tokens. It is safe for concurrent use.
type encoder struct {
	Options
	cores     chan struct{} // one place for each job that may run
	tokenizer func() (*tokenizer.Tokenizer, error)
	eos       func() (int32, error)
	template  func() (*chat.Template, error)
}

func newEncoder(o Options) *encoder {
	e := &encoder{Options: o, cores: make(chan struct{}, runtime.GOMAXPROCS(0))}
	e.tokenizer = sync.OnceValues(func() (*tokenizer.Tokenizer, error) { return tokenizer.Load(o.Model) })
	e.eos = sync.OnceValues(func() (int32, error) {
		t, err := e.tokenizer()
		if err != nil {
			return 0, err
		}
		if t.EOS() < 0 {
			return 0, fmt.Errorf("%s has no token to end a document with: set eos_token in its tokenizer_config.json to a token of tokenizer.json", o.Model)
		}
		return t.EOS(), nil
	})
	e.template = sync.OnceValues(func() (*chat.Template, error) {
		t, err := e.tokenizer()
		if err != nil {
			return nil, err
		}
		return chat.Load(o.Model, t)
	})
	return e
}

// fields are a record's, in order.
type fields []struct{ name, value gjson.Result }

func fieldsOf(object gjson.Result) (all fields) {
	for name, value := range object.ForEach {
		all = append(all, fields{{name, value}}...)
	}
	return all
}

// get prefers the exact name to one in other letter case, and like Python the last of duplicates.
// A null is the same as no field: in a table, every row has every column.
func (f fields) get(name string) (value gjson.Result, ok bool) {
	exact := false
	for _, field := range f {
		if field.name.Str == name || !exact && strings.EqualFold(field.name.Str, name) {
			value, exact = field.value, field.name.Str == name
		}
	}
	return value, value.Type != gjson.Null
}

// list is get for a list, which a table's cell spells out in JSON.
func (f fields) list(name string) ([]gjson.Result, error) {
	value, _ := f.get(name)
	if value.Type == gjson.String && json.Valid([]byte(value.Str)) {
		value = gjson.Parse(value.Str)
	}
	if !value.IsArray() {
		return nil, fmt.Errorf("%q is %.40s, not a list", name, value.Raw)
	}
	return value.Array(), nil
}

func (f fields) has(name string) bool {
	_, ok := f.get(name)
	return ok
}

func (f fields) String() string {
	names := make([]string, min(len(f), 20))
	for i := range names {
		if names[i] = fmt.Sprintf("%.60q", f[i].name.Str); f[i].value.Type == gjson.Null {
			names[i] += " (null)"
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func (e *encoder) addRecord(b *batch, record records.Record) error {
	object, err := record.Fields()
	if err != nil {
		return err
	}
	if err := e.addDocument(b, object); err != nil {
		if errors.Is(err, errNoField) && records.FormatOf(record.File) == records.Table {
			err = fmt.Errorf("%w, or remove any title above the header", err)
		}
		return record.Errorf("%w", err)
	}
	return nil
}

func (e *encoder) addDocument(b *batch, object gjson.Result) error {
	f := fieldsOf(object)
	if e.TextField == "" {
		if f.has("input_ids") {
			return e.addIDs(b, f)
		}
		if tokens, err := e.chatTokens(f); err != nil {
			return err
		} else if tokens != nil {
			return e.addWhole(b, tokens)
		}
	}
	name := cmp.Or(e.TextField, "text")
	text, ok := f.get(name)
	if !ok && strings.Contains(name, ".") {
		text = object.Get(name)
	}
	switch text.Type {
	case gjson.String:
		return e.addText(b, text.Str, true, true)
	case gjson.Null:
		return fmt.Errorf("the record has no %q; its fields are %v: %w", name, f, errNoField)
	}
	return fmt.Errorf("%q is %.40s, not text: mend the record, or name another field with --text-field", name, text.Raw)
}

// addText adds a document, or a part that may be its first or its last.
func (e *encoder) addText(b *batch, text string, first, last bool) error {
	eos, err := e.eos()
	if err != nil {
		return err
	}
	t, _ := e.tokenizer()
	b.ids = b.ids[:0]
	if first {
		b.ids = append(b.ids, t.Start()...)
	}
	if b.ids = t.Append(b.ids, text); last {
		b.ids = append(b.ids, eos)
	}
	start := len(b.tokens)
	for _, id := range b.ids {
		b.tokens = append(b.tokens, packed.Token(id))
	}
	if first && len(b.ids) > 0 {
		b.tokens[start] |= packed.Opens
	}
	return e.checkVocab(b.tokens[start:])
}

func (e *encoder) checkVocab(tokens []packed.Token) error {
	for _, t := range tokens {
		if e.Vocab > 0 && int(t.ID()) >= e.Vocab {
			return fmt.Errorf("the id %d is not below the model's vocab_size of %d: use the tokenizer that belongs to the model", t.ID(), e.Vocab)
		}
	}
	return nil
}

// addIDs takes ids as they are. With labels that ignore some, the document counts as a chat.
func (e *encoder) addIDs(b *batch, f fields) error {
	ids, err := f.list("input_ids")
	if err != nil || len(ids) == 0 {
		return err
	}
	tokens := make([]packed.Token, len(ids))
	for i, id := range ids {
		n, err := strconv.ParseUint(id.Raw, 10, 29)
		if err != nil {
			return fmt.Errorf("input_ids[%d] is %.40s, not a token id: ids are whole numbers from 0 to below the model's vocab_size", i, id.Raw)
		}
		tokens[i] = packed.Token(n)
	}
	if err := e.checkVocab(tokens); err != nil {
		return err
	}
	if labels, _ := f.list("labels"); slices.ContainsFunc(labels, func(label gjson.Result) bool { return label.Int() == IgnoredLabel }) {
		if len(labels) != len(ids) {
			return fmt.Errorf("there are %d labels for %d input_ids: give one for each", len(labels), len(ids))
		}
		for i, label := range labels {
			if label.Int() == IgnoredLabel {
				tokens[i] |= packed.Given
			} else if label.Raw != ids[i].Raw {
				return fmt.Errorf("labels[%d] is %.40s: a label must be %d or its token's id, unshifted", i, label.Raw, IgnoredLabel)
			}
		}
		return e.addWhole(b, tokens)
	}
	tokens[0] |= packed.Opens
	b.tokens = append(b.tokens, tokens...)
	return nil
}

// addWhole adds a document that is never cut across rows.
func (e *encoder) addWhole(b *batch, tokens []packed.Token) error {
	switch {
	case len(tokens) == 0 || packed.Targets([]packed.Row{tokens}) == 0:
		return errors.New("the record has no reply to train on: add one, or remove the record")
	case e.SeqLen == 0 || len(tokens) <= e.SeqLen+1:
		tokens[0] |= opensChat
		b.tokens = append(b.tokens, tokens...)
	case e.DropLongChats:
		b.dropped++
	default:
		return fmt.Errorf("the chat has %d tokens and a row holds %d, and chats are never cut: raise --seq-len to %d or more, or pass --drop-long-chats",
			len(tokens), e.SeqLen+1, len(tokens)-1)
	}
	return e.checkVocab(tokens)
}
