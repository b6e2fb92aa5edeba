package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/internal/textfile"
	"go.yaml.in/yaml/v3"
)

// source is where a task's text lies on the disk.
type source struct {
	rows, examples []string
	preamble       string // the text itself
}

// locate takes a task's own files first, then those of the data folder, then the hub's.
func (d *Definition) locate(ctx context.Context, o Options) (from source, err error) {
	switch {
	case d.Data != "":
		from.rows = []string{d.beside(d.Data)}
	case o.DataDir != "":
		from, err = d.inFolder(o.DataDir)
	case d.Hub.Repo != "":
		if from, err = d.onHub(ctx, o.Progress); err != nil {
			err = fmt.Errorf("%w; without the hub, pass --data-dir", err)
		}
	default:
		err = errors.New("it has no rows: give it data or hub, or pass --data-dir")
	}
	if d.Examples != "" {
		from.examples = []string{d.beside(d.Examples)}
	} else if from.examples == nil {
		from.examples = from.rows
	}
	if err == nil && d.Preamble.GitHub != "" {
		from.preamble, err = d.preamble(ctx, o.DataDir)
	}
	return from, err
}

func (d *Definition) beside(file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(d.dir, file)
}

func (d *Definition) stem() string { return cmp.Or(d.DataName, d.Name) }

func (d *Definition) inFolder(dir string) (from source, err error) {
	if from.rows, err = dataFile(dir, d.stem(), true); err == nil && d.Shots > 0 && d.Examples == "" {
		from.examples, err = dataFile(dir, d.stem()+".fewshot", d.Hub.Examples != "")
	}
	return from, err
}

// dataFile finds the file of rows with this name, whatever its format.
func dataFile(dir, stem string, needed bool) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var found []string
	for _, entry := range entries {
		name := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(entry.Name()), ".gz"), ".zst")
		format := records.FormatOf(entry.Name())
		if strings.EqualFold(strings.TrimSuffix(name, filepath.Ext(name)), stem) && format != records.Unknown && format != records.Plain {
			found = append(found, filepath.Join(dir, entry.Name()))
		}
	}
	if len(found) > 1 {
		return nil, fmt.Errorf("%s could each be its rows: keep one", strings.Join(found, " and "))
	} else if len(found) == 0 && needed {
		return nil, fmt.Errorf("%s has no %s.jsonl, .jsonl.gz, .csv or .parquet: add it, or leave the task out", dir, stem)
	}
	return found, nil
}

func (d *Definition) onHub(ctx context.Context, progress hub.Progress) (from source, err error) {
	repo := hub.Dataset(d.Hub.Repo, d.Hub.Revision)
	files, err := repo.List(ctx)
	if err != nil {
		return from, err
	}
	download := func(pattern string) (paths []string, err error) {
		for _, file := range files {
			if matched, _ := path.Match(pattern, file); matched {
				local, err := repo.Download(ctx, file, progress)
				if err != nil {
					return nil, err
				}
				paths = append(paths, local)
			}
		}
		if paths == nil {
			return nil, fmt.Errorf("%s has no file like %s", d.Hub.Repo, pattern)
		}
		return paths, nil
	}
	if from.rows, err = download(d.Hub.Rows); err == nil && d.Shots > 0 && d.Hub.Examples != "" {
		from.examples, err = download(d.Hub.Examples)
	}
	return from, err
}

// preamble is a benchmark's fixed instruction, and the blank line after it.
func (d *Definition) preamble(ctx context.Context, dataDir string) (text string, err error) {
	file := filepath.Join(dataDir, d.stem()+".instruction.txt")
	if dataDir == "" {
		if file, err = fromGitHub(ctx, d.Preamble.GitHub); err != nil {
			return "", fmt.Errorf("fetching its instruction: %w; without the network, pass --data-dir", err)
		}
	}
	raw, err := textfile.Read(file)
	if err != nil {
		return "", fmt.Errorf("its instruction: %w", err)
	}
	if text = string(raw); filepath.Ext(file) == ".yaml" {
		text = harnessPreamble(raw)
	}
	if text = strings.TrimSpace(strings.NewReplacer("\r\n", "\n", "\r", "\n", `\"`, `"`).Replace(text)); text == "" {
		return "", fmt.Errorf("%s holds no instruction", file)
	}
	return text + "\n\n", nil
}

var jinjaConstant = regexp.MustCompile(`\{% set \w+ = '([^']*)'`)

// harnessPreamble is the text that a task file of lm-evaluation-harness sets aside at the top of its template.
func harnessPreamble(file []byte) string {
	var task struct {
		Template string `yaml:"doc_to_text"`
	}
	if yaml.Unmarshal(file, &task) == nil {
		if found := jinjaConstant.FindStringSubmatch(task.Template); found != nil {
			return found[1]
		}
	}
	return ""
}

// fromGitHub brings OWNER/REPO/COMMIT/PATH into the cache, unless it is there, and returns its path.
func fromGitHub(ctx context.Context, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not OWNER/REPO/COMMIT/PATH", name)
	}
	caches, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	file := filepath.Join(caches, "ndl", "github", name)
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	address := strings.TrimRight(cmp.Or(os.Getenv("NDL_GITHUB_ENDPOINT"), "https://raw.githubusercontent.com"), "/") + "/" + name
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s", address, response.Status)
	}
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, textfile.MaxSize))
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(file), 0o777)); err != nil {
		return "", err
	}
	return file, renameio.WriteFile(file, text, 0o666)
}
