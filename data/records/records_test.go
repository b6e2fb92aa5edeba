package records

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
)

func ExampleRead() {
	table := strings.NewReader("question;answer\r\nWhy, though?;Because\r\n")
	for record, err := range Read("faq.csv", table, table.Size()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(record.Line, string(record.JSON))
	}
	// Output: 2 {"question":"Why, though?","answer":"Because"}
}

// readAll gives each record as its line and its compact JSON.
func readAll(name, content string) (all []string, err error) {
	for record, err := range Read(name, strings.NewReader(content), int64(len(content))) {
		if err != nil {
			return all, err
		}
		fields, err := record.Fields()
		if err != nil {
			return all, err
		}
		all = append(all, fmt.Sprint(record.Line, fields.Get("@ugly")))
	}
	return all, nil
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	io.WriteString(w, text)
	w.Close()
	return out.String()
}

func zstandard(text string) string { return string(zstd.EncodeTo(nil, []byte(text))) }

func utf16(order unicode.Endianness) func(string) string {
	return func(text string) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const first, second = `{"text":"é, \"b\"\nc","n":"1"}`, `{"text":"d","n":"2"}`
	files := []struct {
		name, content string
		lines         [2]int
	}{
		{"a.jsonl", first + "\n\n \n" + second + "\n", [2]int{1, 4}},
		{"c4.json", first + "\n" + second, [2]int{1, 2}},
		{"array.JSON", "\n[\n" + first + ",\n\n" + strings.ReplaceAll(second, ",", ",\n") + "\n]\n", [2]int{3, 5}},
		{"indented.json", "{\n" + first[1:] + "\n{\n" + second[1:], [2]int{1, 3}},
		{"a.csv", "text,n\n\"é, \"\"b\"\"\nc\",1\n,\nd,2\n", [2]int{2, 5}},
		{"excel.csv", "sep=;\n;\n text ;n;\n\"é, \"\"b\"\"\nc\";1;\nd;2;", [2]int{4, 6}},
		{"spaced.csv", "text, n\n\"é, \"\"b\"\"\nc\", 1\nd, \"2\"\n", [2]int{2, 4}},
		{"a.tsv", "\ntext\tn\n\"é, \"\"b\"\"\nc\"\t1\nd\t2\n", [2]int{3, 5}},
	}
	ways := map[string]func(string) string{
		"clean":     func(s string) string { return s },
		"BOM":       func(s string) string { return "\ufeff" + s },
		"CRLF":      func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":        func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"UTF-16 LE": utf16(unicode.LittleEndian),
		"UTF-16 BE": utf16(unicode.BigEndian),
		"gzip":      gzipped,
		"zstd":      zstandard,
	}
	for _, file := range files {
		want := []string{fmt.Sprint(file.lines[0], " ", first), fmt.Sprint(file.lines[1], " ", second)}
		for way, save := range ways {
			if got, err := readAll(file.name, save(file.content)); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s, %s: got %q and %v, want %q", file.name, way, got, err, want)
			}
		}
	}
}

func TestOddTables(t *testing.T) {
	for content, want := range map[string]string{
		"a,b\n\"1,2\",a 5\" disk\n":    `2 {"a":"1,2","b":"a 5\" disk"}`,
		"a\tb\n\n\"Hi,\" she said\t\n": `3 {"a":"\"Hi,\" she said","b":""}`,
		"a,b\r\"1\n2\",3\r":            `2 {"a":"1\n2","b":"3"}`,
	} {
		if got, err := readAll("a.csv", content); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q and %v, want %q", content, got, err, want)
		}
	}
}

func TestErrorsNameThePlaceAndCause(t *testing.T) {
	var many string
	for i := range 3000 {
		many += fmt.Sprintf(`{"text": "%d"}`+"\n", i*i)
	}
	for _, c := range []struct{ name, content, want string }{
		{"a.jsonl", "{}\n{\"text\": }\n", "a.jsonl, line 2: bad JSON at byte 10"},
		{"a.jsonl", "{}\n\"text\"\n", "line 2: the record is \"text\", not an object"},
		{"a.jsonl", "{}\n{\"text\": \"caf\xe9\"}", "line 2: the text is not UTF-8"},
		{"a.jsonl", "{\x00}\x00", "line 1: the text is not UTF-8"},
		{"a.jsonl", `{"a":` + strings.Repeat("[", 1_000_000), "exceeded max depth"},
		{"a.json", "[{},\n{},\n{oops}]", "line 3: bad JSON"},
		{"a.json", "[{},\n{}", "line 2: the JSON ends too soon"},
		{"a.json", "[{}]\n[{}]", "line 2: more follows the array"},
		{"a.csv", "Title\ntext,n\na,1\n", "line 2: the row has 2 cells, but the header, \"Title\", has 1: remove any title"},
		{"a.csv", "text,n\na,1\n\"b,2\nc,3\n", "line 3: extraneous or missing"},
		{"a.csv", "text,text\n", "two columns are named"},
		{"a.csv", "text\ncaf\xe9\n", "line 2: the text is not UTF-8"},
		{"a.jsonl.zst", "", "cut off at byte offset 0"},
		{"a.jsonl.zst", zstandard(many)[:2000], "cut off at byte offset 2000"},
		{"a.jsonl.gz", gzipped(many)[:2000], "cut off at byte offset 2000"},
		{"a.csv.gz", gzipped(strings.ReplaceAll(many, `"`, ""))[:2000], "cut off at byte offset 2000"},
		{"a.json.gz", gzipped("[" + strings.ReplaceAll(many, "\n", ",\n"))[:2000], "cut off at byte offset 2000"},
		{"a.jsonl.gz", many, "damaged before byte offset"},
		{"a.parquet", "PAR1 and no more", "Parquet file is cut off or damaged"},
		{"a.xlsx", "", "must end in"},
	} {
		if _, err := readAll(c.name, c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s, %.30q: got %v, want %q", c.name, c.content, err, c.want)
		}
	}
}

func TestLongRecordsAreReadWhole(t *testing.T) {
	text := strings.Repeat("long ", 1_000_000)
	want := `{"text":"` + text + `"}`
	for name, content := range map[string]string{"a.jsonl": want, "a.json": "[" + want + "]", "a.csv": "text\n" + text} {
		if got, err := readAll(name, content); err != nil || len(got) != 1 || !strings.HasSuffix(got[0], want) {
			t.Errorf("%s: got %d records and %v", name, len(got), err)
		}
	}
}

func TestAnEndlessLineIsRefused(t *testing.T) {
	letters := bytes.Repeat([]byte("a"), headSize)
	endless := struct {
		io.Reader
		io.ReaderAt
	}{Reader: readerFunc(func(p []byte) (int, error) { return copy(p, letters), nil })}
	var last error
	for _, last = range Read("a.jsonl", endless, 0) {
	}
	if last == nil || !strings.Contains(last.Error(), "over the limit of 256 MiB") {
		t.Errorf("got %v", last)
	}
}

func TestLineEndingsAcrossReads(t *testing.T) {
	text, err := Text("a.txt", iotest.OneByteReader(strings.NewReader(strings.Repeat("ab\r\nc\rd", 20_000)+"\r")))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(text); err != nil || string(got) != strings.Repeat("ab\nc\rd", 20_000)+"\r" {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func parquetFile(t testing.TB, name string) string {
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestParquet(t *testing.T) {
	want := []string{
		`1 {"text":"é \"one\"\n","ids":[1,null,3],"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":null}],"nested":{"z":[[1.5],[]],"a":true},"raw":"bytes"}`,
		`2 {"text":null,"ids":[],"messages":null,"nested":{"z":null,"a":false},"raw":null}`,
		`3 {"text":"","ids":null,"messages":[],"nested":null,"raw":null}`,
	}
	for _, name := range []string{"snappy.parquet", "zstd.parquet"} {
		if got, err := readAll(name, parquetFile(t, name)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v and\n%s", name, err, strings.Join(got, "\n"))
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("{\"a\": 1}\r\n{}")
	f.Add("[{\"a\": [1]},\n{}]")
	f.Add("\xff\xfea\x00;\x00b\x00")
	f.Add("sep=;\na;b;\n\"1\n\";2\n")
	f.Add(gzipped("a,b\n1,2"))
	f.Fuzz(func(t *testing.T, content string) {
		for _, name := range []string{"a.json", "a.csv"} {
			_, err := readAll(name, content)
			if err != nil && (!strings.HasPrefix(err.Error(), name+", line ") || name == "a.csv" && strings.Contains(err.Error(), "bad JSON")) {
				t.Fatal(err)
			}
		}
	})
}
