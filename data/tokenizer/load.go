package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
)

// maxID bounds the table that a file can make us allocate.
const maxID = 1 << 24

// Load reads the tokenizer of a model's folder. Without a tokenizer.json the error is fs.ErrNotExist.
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	file, err := readJSON(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("text needs the model's tokenizer: %w", err)
	} else if err != nil {
		return nil, err
	}
	t, err := parse(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, name := range []string{"special_tokens_map.json", "tokenizer_config.json"} { // the later wins
		config, err := readJSON(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, role := range []string{"bos_token", "eos_token", "pad_token", "unk_token"} {
			token := config.Get(role)
			if token.IsObject() {
				token = token.Get("content")
			}
			if token.Str != "" {
				t.roles[role] = token.Str
			}
		}
	}
	return t, nil
}

func readJSON(path string) (gjson.Result, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return gjson.Result{}, err
	}
	if !jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		return gjson.Result{}, fmt.Errorf("%s is damaged (%w): fetch it again", path, json.Unmarshal(text, new(any)))
	}
	return gjson.ParseBytes(text), nil
}

func unsupported(feature string, value any) error {
	return fmt.Errorf("%s %v is not supported: ndl reads the byte-level BPE of Qwen, SmolLM2 and Llama 3; "+
		"for another tokenizer, give the data as input_ids", feature, value)
}

// parse ignores truncation and padding, as transformers does unless it is asked for them.
func parse(file gjson.Result) (*Tokenizer, error) {
	fillClasses()
	t := &Tokenizer{special: map[int32]bool{}, added: map[string]int32{}, roles: map[string]string{}, joined: map[[2]rune]bool{}}
	t.mergers.New = func() any { return &merger{Tokenizer: t} }
	parts := file.Map()
	for _, part := range []struct {
		name string
		read func(gjson.Result) error
	}{
		{"model", t.readModel},
		{"normalizer", t.readNormalizer},
		{"pre_tokenizer", t.readPreTokenizer},
		{"added_tokens", t.readAdded},
		{"post_processor", t.readPostProcessor},
		{"decoder", readDecoder},
	} {
		if err := part.read(parts[part.name]); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// steps flattens a stage that may be absent, one step, or a Sequence under the given key.
func steps(stage gjson.Result, key string) (flat []gjson.Result) {
	if stage.Get("type").Str == "Sequence" {
		return stage.Get(key).Array()
	}
	return stage.Array()
}

func (t *Tokenizer) readNormalizer(stage gjson.Result) error {
	for _, step := range steps(stage, "normalizers") {
		if kind := step.Get("type").Str; kind != "NFC" {
			return unsupported("the normalizer", kind)
		}
		t.nfc = true
	}
	return nil
}

// readPreTokenizer accepts Digits or not, then one known pattern, then the mapping to bytes.
func (t *Tokenizer) readPreTokenizer(stage gjson.Result) error {
	all := steps(stage, "pretokenizers")
	for i, step := range all {
		kind, last := step.Get("type").Str, i == len(all)-1
		splits := step.Get("use_regex").Type != gjson.False
		switch {
		case kind == "Digits" && i == 0 && step.Get("individual_digits").Bool():
			t.digits = true
		case kind == "Split" && t.split == nil && step.Get("behavior").Str == "Isolated" && !step.Get("invert").Bool():
			if t.split = splitters[step.Get("pattern.Regex").Str]; t.split == nil {
				return unsupported("the pre-tokenizer Split with the pattern", step.Get("pattern|@ugly"))
			}
		case kind == "ByteLevel" && last && !step.Get("add_prefix_space").Bool() && splits == (t.split == nil):
			if splits {
				t.split = splitGPT2
			}
			return nil
		default:
			return unsupported("the pre-tokenizer", step.Get("@ugly"))
		}
	}
	return unsupported("a pre-tokenizer without", "ByteLevel")
}

func (t *Tokenizer) readPostProcessor(stage gjson.Result) error {
	for _, step := range steps(stage, "processors") {
		switch kind := step.Get("type").Str; kind {
		case "ByteLevel": // it moves offsets, and no ids
		case "TemplateProcessing":
			items := step.Get("single").Array()
			for i, item := range items {
				if item.Get("Sequence").Exists() != (i == len(items)-1) {
					return unsupported("the post-processor's template", step.Get("single|@ugly"))
				}
				for _, id := range step.Get("special_tokens").Map()[item.Get("SpecialToken.id").Str].Get("ids").Array() {
					if id.Int() < 0 || id.Int() >= int64(t.Size()) {
						return fmt.Errorf("the post-processor's token %v is not in the vocabulary", id)
					}
					t.start = append(t.start, int32(id.Int()))
				}
			}
		default:
			return unsupported("the post-processor", kind)
		}
	}
	return nil
}

func readDecoder(stage gjson.Result) error {
	for _, step := range steps(stage, "decoders") {
		if kind := step.Get("type").Str; kind != "ByteLevel" {
			return unsupported("the decoder", kind)
		}
	}
	return nil
}

func (t *Tokenizer) readAdded(tokens gjson.Result) error {
	for _, token := range tokens.Array() {
		spelling := token.Get("content").Str
		for _, option := range []string{"single_word", "lstrip", "rstrip"} {
			if token.Get(option).Bool() {
				return unsupported(option+" on the added token", spelling)
			}
		}
		if spelling == "" {
			continue
		}
		id, err := t.define(spelling, token.Get("id"))
		if err != nil {
			return err
		}
		t.added[spelling], t.special[id] = id, token.Get("special").Bool()
		if t.special[id] {
			t.specials.add(spelling, id)
		}
		set := &t.raw
		if token.Get("normalized").Bool() {
			set = &t.normalized
			if t.nfc {
				spelling = nfc(spelling)
			}
		}
		set.add(spelling, id)
		for runes := []rune(spelling); len(runes) > 1; runes = runes[1:] {
			t.joined[[2]rune(runes)] = true
		}
	}
	return nil
}

// define gives an id its bytes, unless it has some.
func (t *Tokenizer) define(spelling string, number gjson.Result) (int32, error) {
	id := number.Int()
	if number.Type != gjson.Number || id < 0 || id >= maxID {
		return 0, fmt.Errorf("the token %q has the id %v, which is not from 0 to %d", spelling, number, maxID-1)
	}
	if missing := int(id) + 1 - len(t.spellings); missing > 0 {
		t.spellings = append(t.spellings, make([]string, missing)...)
	}
	if t.spellings[id] == "" {
		t.spellings[id] = spelling
	} else if t.spellings[id] != spelling {
		return 0, fmt.Errorf("the tokens %q and %q share the id %d", t.spellings[id], spelling, id)
	}
	return int32(id), nil
}

func (t *Tokenizer) readModel(stage gjson.Result) error {
	model := stage.Map()
	if kind := model["type"]; kind.Str != "BPE" && (kind.Exists() || !model["merges"].Exists()) {
		return unsupported("the model type", fmt.Sprintf("%q", kind.Str))
	}
	for _, option := range []string{"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"} {
		if value := model[option]; value.Bool() || value.Str != "" {
			return unsupported("the BPE option", option)
		}
	}
	ids := make(map[string]int32, len(model["vocab"].Raw)/20) // as the file writes them
	if model["ignore_merges"].Bool() {
		t.whole = map[string]int32{}
	}
	for b := range t.byteIDs {
		t.byteIDs[b] = -1
	}
	for token, number := range model["vocab"].ForEach {
		spelling, mapped := unmapBytes(token.Str)
		id, err := t.define(spelling, number)
		if err != nil {
			return err
		}
		if !mapped {
			continue
		}
		if ids[token.Str] = id; len(spelling) == 1 {
			t.byteIDs[spelling[0]] = id
		}
		if t.whole != nil {
			t.whole[spelling] = id
		}
	}
	if model["unk_token"].Str != "" && slices.Contains(t.byteIDs[:], -1) {
		return unsupported("the BPE option", "unk_token")
	}
	return t.readMerges(model["merges"], ids)
}

func (t *Tokenizer) readMerges(merges gjson.Result, ids map[string]int32) error {
	rules := make([]rule, 0, len(ids))
	for _, pair := range merges.ForEach {
		left, right, _ := strings.Cut(pair.Str, " ")
		if pair.IsArray() {
			left, right = pair.Get("0").Str, pair.Get("1").Str
		}
		a, hasLeft := ids[left]
		b, hasRight := ids[right]
		made, hasMade := ids[left+right]
		if !hasLeft || !hasRight || !hasMade || left == "" || right == "" {
			return fmt.Errorf("merge %d, %s, uses a token that is not in the vocabulary", len(rules), pair.Raw)
		}
		rules = append(rules, rule{a, b, made})
	}
	t.table = newMergeTable(rules)
	return nil
}

// byteOf undoes the byte-level alphabet: printable Latin-1 stands for itself, and the other
// bytes, in order, are written from U+0100 on. Characters outside the alphabet have -1.
var byteOf = func() []int16 {
	table := make([]int16, 256)
	for b := range int16(256) {
		table[b] = b
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			table[b] = -1
			table = append(table, b)
		}
	}
	return table
}()

// unmapBytes gives the bytes of a token, or the token itself if it is not in the alphabet.
func unmapBytes(token string) (spelling string, mapped bool) {
	bytes := make([]byte, 0, 32)
	for _, r := range token {
		if int(r) >= len(byteOf) || byteOf[r] < 0 {
			return token, false
		}
		bytes = append(bytes, byte(byteOf[r]))
	}
	return string(bytes), true
}
