package coordinator

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ndlora/ndl/model"
)

func TestAJournalGoesOnAfterItsLastSoundLine(t *testing.T) {
	const two = "{\"step\":1}\n{\"step\":2}\n"
	for name, c := range map[string]struct{ kept, rest string }{
		"whole":         {two, ""},
		"half a line":   {two, `{"step":3}`},
		"a power cut":   {two, "\x00\x00\x00\n{\"step\":4}\n"},
		"a gap":         {two, "{\"step\":4}\n"},
		"a repeat":      {two, "{\"step\":2}\n"},
		"a huge line":   {two, strings.Repeat(" ", 2*maxLine) + "{\"step\":3}\n"},
		"saved by hand": {"\ufeff{\"step\": 1}\r\n\r\n{\"step\": 2}\r\n", "\r\n"},
	} {
		path := filepath.Join(t.TempDir(), metricsName)
		if err := os.WriteFile(path, []byte(c.kept+c.rest), 0o644); err != nil {
			t.Fatal(err)
		}
		j, err := readJournal(path, true)
		for _, step := range []int{3, 4} {
			if err == nil {
				err = j.add(Record{Metrics: model.Metrics{Step: step}})
			}
		}
		if err == nil {
			err = j.cut(3)
		}
		j.close()
		if got, _ := os.ReadFile(path); err != nil || string(got) != c.kept+`{"step":3,"ce":0,"loss":0,"lr":0,"grad_norm":0}`+"\n" {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte("{\"step\":1,\"ce\":4.5}\n\n{\"step\":2}\n{\"st"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var all, kept journal
		all.read(bytes.NewReader(text), true)
		kept.read(bytes.NewReader(text[:all.size()]), true)
		if len(all.records) != all.last() || kept.last() != all.last() {
			t.Errorf("%d records end at step %d, and what is kept at %d", len(all.records), all.last(), kept.last())
		}
	})
}
