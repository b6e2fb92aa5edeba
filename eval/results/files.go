package results

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/internal/textfile"
)

const (
	version        = 1
	runName        = "results.json"
	corruptionName = "corruption.json"
	samplesName    = "samples"
	lockName       = ".eval.lock"
)

// taskName keeps a task's file inside its folder.
var taskName = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

func samplesPath(dir, task string) (string, error) {
	if !taskName.MatchString(task) {
		return "", fmt.Errorf("%q cannot name a task: use up to 100 letters, digits, underscores, hyphens and dots", task)
	}
	return filepath.Join(dir, samplesName, task+".jsonl"), nil
}

// decode checks the version first, since a newer format may not fit into v.
func decode(path string, text []byte, v any) error {
	var head struct {
		Version int `json:"format_version"`
	}
	err := json.Unmarshal(text, &head)
	switch {
	case head.Version > version:
		return fmt.Errorf("%s has format version %d, and this ndl reads up to %d: upgrade ndl", path, head.Version, version)
	case err == nil && head.Version < 1:
		err = errors.New("it has no format_version")
	case err == nil:
		err = json.Unmarshal(text, v)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged or was not written by ndl: %w: move it away and evaluate again", path, err)
	}
	return nil
}

func readJSON(path string, v any) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	return decode(path, text, v)
}

func writeJSON(path string, v any) error {
	text, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, append(text, '\n'), 0o644, renameio.WithTempDir(dir))
}
