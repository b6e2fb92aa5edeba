package tokenizer

import (
	"cmp"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/internal/fixture"
	"github.com/tidwall/gjson"
)

func Example() {
	t, err := Load("../../testdata/models/tiny-llama")
	if err != nil {
		log.Fatal(err)
	}
	for _, id := range t.Encode("the Rays of 1704") {
		fmt.Printf("[%s]", t.Bytes(id))
	}
	// Output: [the][ Rays][ of][ ][1][7][0][4]
}

func load(t testing.TB, dir string) *Tokenizer {
	t.Helper()
	tok, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func both(t testing.TB) []*Tokenizer {
	return []*Tokenizer{load(t, fixture.Path(t, "tokenizer-qwen2")), load(t, fixture.Path(t, "models/tiny-llama"))}
}

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestSplitters(t *testing.T) {
	fillClasses()
	const text = "I'LL we're  12345 x²!!\n\n \tend "
	for _, c := range []struct {
		tok  *Tokenizer
		want string
	}{
		{&Tokenizer{split: splitters[gpt2Pattern]}, "I|'|LL| we|'re| | 12345| x|²|!!|\n\n |\t|end| "},
		{&Tokenizer{split: splitters[gpt2Pattern], digits: true}, "I|'|LL| we|'re|  |1|2|3|4|5| x|²|!!|\n\n |\t|end| "},
		{&Tokenizer{split: splitters[qwenPattern]}, "I|'LL| we|'re| | |1|2|3|4|5| x|²|!!\n\n| |\tend| "},
		{&Tokenizer{split: splitters[llama3Pattern]}, "I|'LL| we|'re| | |123|45| x|²|!!\n\n| |\tend| "},
	} {
		if got := strings.Join(pieces(c.tok, text), "|"); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestNFC(t *testing.T) {
	for text, want := range map[string]string{
		"e\u0301 \u212b \u1112\u1161\u11ab": "é Å 한",
		"a\u0302\u0323":                     "ậ",
		"a" + strings.Repeat("\u0301", 40):  "á" + strings.Repeat("\u0301", 39), // no joiner is put in
		"\U00011935\U00011930":              "\U00011935\U00011930",             // newer than Unicode 9
		"\U00010041\u0301":                  "\U00010041\u0301",                 // ends in the bits of A
		"\xff\u0301e\u0301":                 "\xff\u0301é",
	} {
		if got := nfc(text); got != want {
			t.Errorf("nfc(%+q) = %+q, want %+q", text, got, want)
		}
	}
}

func TestSpecialTokensStayText(t *testing.T) {
	for _, tok := range both(t) {
		const text = "a<|endoftext|>b"
		if ids := tok.Encode(text); slices.Contains(ids, tok.EOS()) || tok.Decode(ids) != text {
			t.Errorf("Encode gave %v", ids)
		}
		if got, want := tok.EncodeSpecial(text), []int32{tok.ID("a"), 0, tok.ID("b")}; !slices.Equal(got, want) {
			t.Errorf("EncodeSpecial gave %v, want %v", got, want)
		}
	}
}

func TestLongPiecesMergeAsAWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		// A random vocabulary over two letters, with ranks in any order, lets a change travel far.
		tok, rules := &Tokenizer{spellings: []string{"a", "b"}}, make([]rule, 40)
		tok.byteIDs['b'] = 1
		for _, rank := range random.Perm(len(rules)) {
			left, right := random.IntN(tok.Size()), random.IntN(tok.Size())
			rules[rank] = rule{int32(left), int32(right), int32(tok.Size())}
			tok.spellings = append(tok.spellings, tok.spellings[left]+tok.spellings[right])
		}
		tok.table = newMergeTable(rules)
		piece := ""
		for len(piece) < 500 {
			piece += strings.Repeat(tok.spellings[random.IntN(12)], 1+random.IntN(30))
		}
		m := &merger{Tokenizer: tok}
		if got, want := m.appendUnseen(nil, piece), m.merge(m.appendBytes(nil, piece)); !slices.Equal(got, want) {
			t.Fatalf("%s: got %v, want %v", piece, got, want)
		}
	}
}

func TestEveryShortPieceHasAKeyOfItsOwn(t *testing.T) {
	owners := map[[2]uint64]string{}
	for n := 1; n <= 15; n++ {
		for pattern := range 1 << n {
			piece := make([]byte, n)
			for i := range piece {
				piece[i] = byte(pattern >> i & 1 * 0xff)
			}
			low, high := keyOf(string(piece))
			if other, taken := owners[[2]uint64{low, high}]; taken {
				t.Fatalf("%x and %x share a key", piece, other)
			}
			owners[[2]uint64{low, high}] = string(piece)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	tok, text := both(t)[0], read(t, fixture.Path(t, "models/sample.txt"))
	want := tok.Encode(text)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if !slices.Equal(tok.Encode(text), want) {
				t.Error("the ids differ")
			}
		})
	}
	group.Wait()
}

func TestDecoderWaitsForWholeCharacters(t *testing.T) {
	tok := both(t)[0]
	decoder := tok.NewDecoder()
	var got []string
	for _, b := range []byte("😀\xe4\xb8a\xe4") {
		got = append(got, decoder.Next(tok.byteIDs[b]))
	}
	if got, want := append(got, decoder.Flush()), []string{"", "", "", "😀", "", "", "\ufffda", "", "\ufffd"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRefusesByName(t *testing.T) {
	good := read(t, fixture.Path(t, "tokenizer-qwen2/tokenizer.json"))
	good = strings.Join(strings.Fields(strings.ReplaceAll(good, `": `, `":`)), " ")
	for _, c := range []struct{ old, new, want string }{
		{`"NFC"`, `"NFKC"`, "normalizer NFKC"},
		{`"BPE"`, `"Unigram"`, `type "Unigram"`},
		{`"byte_fallback":false`, `"byte_fallback":true`, "byte_fallback"},
		{`"dropout":null`, `"dropout":0.1`, "dropout"},
		{`"lstrip":false`, `"lstrip":true`, "lstrip"},
		{`|\\p{N}|`, `|\\p{N}+|`, "Split with the pattern"},
		{`"Isolated"`, `"Removed"`, "Removed"},
		{`"add_prefix_space":false`, `"add_prefix_space":true`, "add_prefix_space"},
		{`"post_processor":null`, `"post_processor":{"type":"BertProcessing"}`, "BertProcessing"},
		{`"model":`, `"model"`, "is damaged"},
	} {
		dir := t.TempDir()
		os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(strings.Replace(good, c.old, c.new, 1)), 0o600)
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), dir) {
			t.Errorf("with %s: got %v, want the file and %q", c.new, err, c.want)
		}
	}
}

func FuzzEncode(f *testing.F) {
	atoms := []string{"a", "the", " ", "\n", "'s", "'", "12", "!", "é", "e", "\u0301", "\u0958", "中", "\u1112", "\u1161", "=", "\u0338", "<|endoftext|>"}
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		text := ""
		for range 12 {
			text += atoms[random.IntN(len(atoms))]
		}
		f.Add(text)
	}
	tokenizers := both(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range tokenizers {
			ids := tok.Encode(text)
			if utf8.ValidString(text) && tok.Decode(ids) != strings.Join(pieces(tok, text), "") {
				t.Fatalf("%+q comes back as %+q", text, tok.Decode(ids))
			}
			for cut := tok.Cut(text); cut > 0; cut = tok.Cut(text[:cut]) {
				if apart := tok.Append(tok.Encode(text[:cut]), text[cut:]); !slices.Equal(apart, ids) {
					t.Fatalf("cutting %+q at %d changes its ids", text, cut)
				}
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(`{"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}, "pre_tokenizer": {"type": "ByteLevel"},
		"added_tokens": [{"id": 3, "content": "<s>", "special": true}], "post_processor": {"type": "TemplateProcessing",
		"single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}], "special_tokens": {"s": {"ids": [3]}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if tok, err := parse(gjson.Parse(text)); err == nil {
			for _, id := range append(tok.Start(), tok.EncodeSpecial(strings.Repeat("ab", 60)+" <s>1")...) {
				if id < 0 || int(id) >= tok.Size() {
					t.Fatalf("the id %d is out of range", id)
				}
			}
		}
	})
}

// benchmarked is the folder in NDL_BENCH_TOKENIZER, or a tiny tokenizer.
func benchmarked(b *testing.B) string {
	return cmp.Or(os.Getenv("NDL_BENCH_TOKENIZER"), fixture.Path(b, "tokenizer-qwen2"))
}

func BenchmarkLoad(b *testing.B) {
	for b.Loop() {
		load(b, benchmarked(b))
	}
}

// Each round starts with nothing remembered: a small text read again and again would flatter the memo.
func BenchmarkEncodePile(b *testing.B) {
	tok, size := load(b, benchmarked(b)), 0
	var texts []string
	for record, err := range records.ReadFile(fixture.Path(b, "data/corpus/pile_val_512.jsonl.zst")) {
		var document struct{ Text string }
		if err := cmp.Or(err, record.Decode(&document)); err != nil {
			b.Fatal(err)
		}
		texts, size = append(texts, document.Text), size+len(document.Text)
	}
	b.SetBytes(int64(size))
	for b.Loop() {
		tok.mergers = sync.Pool{New: tok.mergers.New}
		for _, text := range texts {
			tok.Encode(text)
		}
	}
}

func BenchmarkEncodeOnePiece(b *testing.B) {
	tok := load(b, benchmarked(b))
	prose := strings.Join(strings.FieldsFunc(read(b, fixture.Path(b, "models/sample.txt")), func(r rune) bool { return r < 'a' || r > 'z' }), "")
	for _, c := range [][2]string{{"letters", prose}, {"a", "a"}, {"spaces", " "}, {"marks", "\u0301\u0323"}} {
		for _, size := range []int{100_000, 1_000_000} {
			text := strings.Repeat(c[1], size/len(c[1])+1)[:size]
			b.Run(fmt.Sprint(c[0], "/", size), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					tok.Encode(text)
				}
			})
		}
	}
}
