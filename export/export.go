package export

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/model/safetensors"
)

// Format is a kind of folder.
type Format string

const (
	PEFT         Format = "peft"         // the adapter alone, for peft.PeftModel
	Transformers Format = "transformers" // weights, tokenizer and code, for trust_remote_code
)

// Smallest is the smallest format that holds an adapter with these settings.
func Smallest(s model.Settings) Format {
	if s.Streams == 1 {
		return PEFT
	}
	return Transformers
}

// Source is an adapter and the model that it was trained on.
type Source struct {
	Adapter *model.Adapter
	Base    *model.Pretrained
	Name    string // of the base model: a hub name, perhaps with @revision, or an absolute path
	Dir     string // the base model's folder
}

// Write fills dir, which must be absent or empty. If it fails, it leaves dir empty.
func Write(ctx context.Context, dir string, format Format, s Source) error {
	var files []file
	var err error
	switch format {
	case PEFT:
		files, err = peftFiles(s)
	case Transformers:
		files, err = modelFiles(s)
	default:
		err = fmt.Errorf("the format is %q: use %s or %s", format, PEFT, Transformers)
	}
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); err != nil {
		return err
	} else if len(entries) > 0 {
		return fmt.Errorf("%s already holds %s, and nothing is overwritten: name a new or empty folder", dir, entries[0].Name())
	}
	for i, f := range files {
		if err = ctx.Err(); err == nil {
			err = f.create(dir)
		}
		if err != nil {
			for _, written := range files[:i] {
				os.Remove(filepath.Join(dir, written.name))
			}
			return err
		}
	}
	return nil
}

// file is one file of an export. A format lists its configuration last, so that a
// folder that was cut short does not load.
type file struct {
	name    string
	content io.Reader
	copyOf  string // a path, in place of content
}

func jsonFile(name string, value any) file {
	text, _ := json.MarshalIndent(value, "", "  ") // checked settings always encode
	return file{name: name, content: bytes.NewReader(append(text, '\n'))}
}

func tensorFile(name string, tensors []safetensors.Tensor) file {
	return file{name: name, content: safetensors.Encode(tensors, map[string]string{"format": "pt"})}
}

func (f file) create(dir string) error {
	from := f.content
	if f.copyOf != "" {
		original, err := os.Open(f.copyOf)
		if err != nil {
			return err
		}
		defer original.Close()
		from = original
	}
	to, err := os.OpenFile(filepath.Join(dir, f.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil {
		os.Remove(to.Name())
	}
	return err
}

// placed returns the adapter's tensors, each named for the module that it belongs to in
// a checkpoint: layers.0.q_proj.lora_a becomes model.layers.0.self_attn.q_proj.lora_a.
func placed(a *model.Adapter) []safetensors.Tensor {
	moves := []string{"layers.", "model.layers.", "prefix_", "self_attn.prefix_"}
	for _, linear := range a.Config.Linears() {
		moves = append(moves, linear.Name, linear.Module+"."+linear.Name)
	}
	tensors, rename := a.Tensors(), strings.NewReplacer(moves...)
	for i := range tensors {
		tensors[i].Name = rename.Replace(tensors[i].Name)
	}
	return tensors
}
