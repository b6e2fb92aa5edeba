// Package servetest makes the folders that tests of serving run on.
package servetest

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/golden"
	"github.com/ndlora/ndl/model"
)

const template = `{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}` +
	`{% if add_generation_prompt %}assistant:{{ cue }}{% endif %}`

// Folders returns a folder that holds "tiny", a model with a chat template, and the runs
// "one" and "three", whose adapters have so many streams.
func Folders(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	tiny := filepath.Join(dir, "tiny")
	one, three := golden.Open(t, "plain-lora", device.F32), golden.Open(t, "all-targets", device.F32)
	fingerprint, err := one.Model.Fingerprint()
	base := model.Base{Name: tiny, Fingerprint: fingerprint}
	err = errors.Join(err,
		os.CopyFS(tiny, os.DirFS(one.ModelDir)),
		os.WriteFile(filepath.Join(tiny, "chat_template.jinja"), []byte(template), 0o644),
		one.First(t).Save(filepath.Join(dir, "one", "adapter"), base),
		three.First(t).Save(filepath.Join(dir, "three", "adapter"), base))
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
