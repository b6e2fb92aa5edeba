package coordinator

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"go.yaml.in/yaml/v3"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/internal/textfile"
	"github.com/ndlora/ndl/model"
)

// The files of a run's folder.
const (
	cardName        = "run.json"
	settingsName    = "run.yaml"
	metricsName     = "metrics.jsonl"
	heldOutName     = "eval.jsonl"
	checkpointsName = "checkpoints"
	adapterName     = "adapter"
	lockName        = ".lock"
)

const cardVersion = 1

// card is run.json: all that must be the same for a command to go on with a run.
type card struct {
	Version int    `json:"format_version"`
	ID      string `json:"id"`
	model.Base
	Data     string         `json:"data_fingerprint"`
	HeldOut  string         `json:"eval_data_fingerprint,omitempty"`
	Initial  string         `json:"init_adapter_fingerprint,omitempty"`
	Settings model.Settings `json:"settings"`
}

// folder is --out, locked against other coordinators.
type folder struct {
	dir              string
	lock             *flock.Flock
	card             card // only the ID is set until the run has begun
	metrics, heldOut *journal
}

// openFolder takes a folder that is absent, empty or a run's.
func openFolder(dir string) (*folder, error) {
	if err := refuseForeign(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	f := &folder{dir: dir, lock: flock.New(filepath.Join(dir, lockName), flock.SetFlag(os.O_CREATE|os.O_RDWR))}
	if locked, err := f.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	} else if !locked {
		return nil, fmt.Errorf("another coordinator is using %s: stop it, or choose another --out", dir)
	}
	if err := f.read(); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func refuseForeign(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return cluster.Permanent(fmt.Errorf("--out must be a folder: %w", err))
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == cardName }) {
		return nil
	}
	for _, e := range entries {
		// A new volume has lost+found.
		if name := e.Name(); name != "lost+found" && !strings.HasPrefix(name, ".") {
			return cluster.Permanent(fmt.Errorf("%s holds %s and is not the folder of a run: choose an --out that is new or empty", dir, name))
		}
	}
	return nil
}

func (f *folder) path(names ...string) string { return filepath.Join(f.dir, filepath.Join(names...)) }

func (f *folder) read() (err error) {
	if err := f.readCard(); err != nil {
		return err
	}
	if f.metrics, err = readJournal(f.path(metricsName), true); err != nil {
		return err
	}
	if f.heldOut, err = readJournal(f.path(heldOutName), false); err != nil {
		return err
	}
	saved, err := f.checkpoints()
	switch {
	case err != nil || f.finished():
		return err
	case len(saved) > 0 && saved[0] > f.metrics.last():
		return fmt.Errorf("%s is whole only up to step %d, but the run has reached step %d: restore that file, or choose another --out",
			f.metrics.path, f.metrics.last(), saved[0])
	case f.metrics.last() == 0: // there is nothing to lose, so other settings may be tried
		f.card = card{ID: rand.Text()}
	}
	return nil
}

func (f *folder) readCard() error {
	path := f.path(cardName)
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	err = json.Unmarshal(text, &f.card)
	if f.card.Version > cardVersion {
		return cluster.Permanent(fmt.Errorf("%s has format version %d, and this ndl reads up to %d: upgrade ndl", path, f.card.Version, cardVersion))
	}
	if err != nil || f.card.Version < 1 || f.card.ID == "" {
		return cluster.Permanent(fmt.Errorf("%s is damaged or was not written by ndl: restore it, or choose another --out", path))
	}
	return nil
}

// finished reports whether the adapter has been written.
func (f *folder) finished() bool {
	_, noCard := os.Stat(f.path(adapterName, "adapter.json"))
	_, noTensors := os.Stat(f.path(adapterName, "adapter.safetensors"))
	return noCard == nil && noTensors == nil
}

// precheck is the part of begin's check that need not wait for the data.
func (f *folder) precheck(base model.Base, s model.Settings) error {
	if f.card.Version == 0 {
		return nil
	}
	c := f.card
	if s.Steps == 0 { // the data decides
		s.Steps, s.Tokens, s.Epochs = c.Settings.Steps, 0, 0
	}
	c.Base, c.Settings = base, s
	return f.match(c)
}

func (f *folder) match(c card) error {
	if diffs := f.card.diff(c); len(diffs) > 0 {
		return cluster.Permanent(fmt.Errorf("%s holds another run, whose %s: repeat that run's command, or choose another --out",
			f.dir, strings.Join(diffs, "; ")))
	}
	return nil
}

// begin writes down what a new run is made of, or checks that an old one is made of the same.
func (f *folder) begin(c card) error {
	if f.card.Version > 0 {
		return f.match(c)
	}
	c.Version, c.ID = cardVersion, f.card.ID
	text, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	settings, err := yaml.Marshal(c.Settings)
	if err != nil {
		return err
	}
	f.card = c
	if err := f.write(cardName, append(text, '\n')); err != nil {
		return err
	}
	return f.write(settingsName, settings)
}

func (f *folder) write(name string, content []byte) error {
	if err := renameio.WriteFile(f.path(name), content, 0o644, renameio.WithTempDir(f.dir)); err != nil {
		return fmt.Errorf("writing %s: %w", f.path(name), err)
	}
	return nil
}

// diff says how the run of c differs from that of other. Settings and model shape the
// other fingerprints, so those count only where these agree.
func (c card) diff(other card) []string {
	if c.Fingerprint != other.Fingerprint {
		return []string{fmt.Sprintf("model is %s (%s), not %s (%s)", c.Name, c.Fingerprint, other.Name, other.Fingerprint)}
	}
	diffs := c.Settings.Diff(other.Settings)
	if len(diffs) > 0 {
		return diffs
	}
	for flag, differs := range map[string]bool{
		"--data": c.Data != other.Data, "--eval-data": c.HeldOut != other.HeldOut, "--init-adapter": c.Initial != other.Initial,
	} {
		if differs {
			diffs = append(diffs, flag+" differs")
		}
	}
	slices.Sort(diffs)
	return diffs
}

func (f *folder) close() {
	f.metrics.close()
	f.heldOut.close()
	f.lock.Close()
}
