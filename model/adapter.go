package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/textfile"
	"github.com/ndlora/ndl/model/safetensors"
)

const (
	adapterVersion     = 1
	adapterTensorsName = "adapter.safetensors"
	adapterCardName    = "adapter.json"
)

// Adapter is everything that a run trains, on the host.
type Adapter struct {
	Config   Config
	Settings Settings
	Values   []float32 // flat; Tensors gives them by name
}

// ZeroAdapter is an adapter whose values are yet to be filled in.
func ZeroAdapter(c Config, s Settings) *Adapter {
	return &Adapter{Config: c, Settings: s, Values: make([]float32, FlatSize(c, s))}
}

// NewAdapter draws an adapter's first values from the settings' seed.
func NewAdapter(c Config, s Settings) *Adapter {
	a, random := ZeroAdapter(c, s), rand.New(rand.NewPCG(uint64(s.Seed), 0))
	for _, t := range a.Tensors() {
		for _, run := range t.Runs {
			switch kind := filepath.Ext(t.Name); {
			case kind == ".lora_a":
				drawUniform(run, random, math.Sqrt(float64(t.Shape[2])))
			case kind == ".lora_b" && s.copies() > 1: // not zero, so that the streams can part
				drawNormal(run, random, 1e-4)
			case kind != ".lora_b" && kind != ".bias":
				drawNormal(run, random, 0.02)
			}
		}
	}
	return a
}

// drawUniform draws from between −1/root and 1/root.
func drawUniform(values []float32, random *rand.Rand, root float64) {
	for i := range values {
		values[i] = float32((2*random.Float64() - 1) / root)
	}
}

func drawNormal(values []float32, random *rand.Rand, deviation float64) {
	for i := range values {
		values[i] = float32(deviation * random.NormFloat64())
	}
}

// Tensors are the values as adapter.safetensors names and shapes them. They share the adapter's memory.
func (a *Adapter) Tensors() []safetensors.Tensor {
	var tensors []safetensors.Tensor
	for _, p := range newLayout(a.Config, a.Settings).params {
		tensors = append(tensors, safetensors.Tensor{Name: p.name, Shape: p.shape, Runs: p.runs(a.Values)})
	}
	return tensors
}

// Adopt takes first values from a bare safetensors file, or from a saved adapter whose model is p.
func (a *Adapter) Adopt(path string, p *Pretrained) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("%w: name a safetensors file or an adapter's folder", err)
	}
	_, noCard := os.Stat(filepath.Join(filepath.Dir(path), adapterCardName))
	if !info.IsDir() && (info.Name() != adapterTensorsName || noCard != nil) {
		return a.Import(path)
	}
	saved, err := OpenAdapter(path)
	if err != nil {
		return err
	}
	if err := saved.checkBase(p); err != nil {
		return err
	}
	return a.Import(filepath.Join(saved.Dir, adapterTensorsName))
}

// Import replaces the values by those of a safetensors file, which must hold exactly this adapter's tensors.
func (a *Adapter) Import(path string) error {
	file, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	const fix = "it was made for another model or other settings; use the model, streams, rank, prefix and targets that made it"
	unused, tensors := maps.Clone(file.Entries), a.Tensors()
	for _, t := range tensors {
		entry, ok := file.Entries[t.Name]
		if !ok {
			return fmt.Errorf("%s lacks the tensor %s: %s", path, t.Name, fix)
		}
		if !slices.Equal(entry.Shape, t.Shape) {
			return fmt.Errorf("%s: tensor %s has shape %v, not %v: %s", path, t.Name, entry.Shape, t.Shape, fix)
		}
		delete(unused, t.Name)
	}
	if len(unused) > 0 {
		return fmt.Errorf("%s holds the extra tensor %s: %s", path, slices.Min(slices.Collect(maps.Keys(unused))), fix)
	}
	return spread(len(tensors), func(i int) error { return readFinite(file, tensors[i]) })
}

func readFinite(file *safetensors.File, t safetensors.Tensor) error {
	for i, run := range t.Runs {
		if err := file.Read(device.Raw(run), device.F32, t.Name, i*len(run)); err != nil {
			return err
		}
		if at := FirstNotFinite(run); at >= 0 {
			return fmt.Errorf("%s: tensor %s is not finite at index %d: use an undamaged adapter", file.Path, t.Name, i*len(run)+at)
		}
	}
	return nil
}

// FirstNotFinite is the index of the first infinity or NaN, or -1.
func FirstNotFinite(values []float32) int {
	const exponent = 0xff << 23
	return slices.IndexFunc(values, func(v float32) bool { return math.Float32bits(v)&exponent == exponent })
}

// Finite reports whether x is neither infinite nor NaN.
func Finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// Base names the model that an adapter was trained on.
type Base struct {
	Name        string `json:"base_model"` // a hub name, or an absolute path
	Fingerprint string `json:"base_fingerprint"`
}

// Card is adapter.json.
type Card struct {
	Version int `json:"format_version"`
	Base
	Settings Settings `json:"settings"`
}

// Save writes the adapter into a folder. The card goes last, so a folder with one is whole.
func (a *Adapter) Save(dir string, base Base) error {
	card, err := json.MarshalIndent(Card{adapterVersion, base, a.Settings}, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	tensors, err := renameio.NewPendingFile(filepath.Join(dir, adapterTensorsName), renameio.WithPermissions(0o644), renameio.WithTempDir(dir))
	if err != nil {
		return err
	}
	defer tensors.Cleanup()
	if _, err := io.Copy(tensors, safetensors.Encode(a.Tensors(), map[string]string{"format": "pt"})); err != nil {
		return err
	}
	if err := tensors.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, adapterCardName), append(card, '\n'), 0o644, renameio.WithTempDir(dir))
}

// Saved is an adapter's folder.
type Saved struct {
	Dir string
	Card
}

// OpenAdapter reads the card in an adapter's folder, or in that of the run that made it.
func OpenAdapter(dir string) (*Saved, error) {
	if _, err := os.Stat(filepath.Join(dir, "adapter", adapterCardName)); err == nil {
		dir = filepath.Join(dir, "adapter")
	}
	if strings.HasPrefix(filepath.Base(dir), "adapter.") {
		dir = filepath.Dir(dir)
	}
	path := filepath.Join(dir, adapterCardName)
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s: name the folder of a finished run", dir, adapterCardName)
	}
	if err != nil {
		return nil, err
	}
	saved := &Saved{Dir: dir}
	err = json.Unmarshal(text, &saved.Card)
	if saved.Version > adapterVersion {
		return nil, fmt.Errorf("%s has format version %d, and this ndl reads up to %d: upgrade ndl", path, saved.Version, adapterVersion)
	}
	if err == nil && saved.Version < 1 {
		err = errors.New("it has no format_version")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w: restore the file that the run wrote", path, err)
	}
	return saved, nil
}

// Load reads the adapter's values, after checking that p is the model they were trained on.
func (s *Saved) Load(p *Pretrained) (*Adapter, error) {
	if err := s.checkBase(p); err != nil {
		return nil, err
	}
	if err := s.Settings.Check(p.Config); err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(s.Dir, adapterCardName), err)
	}
	a := ZeroAdapter(p.Config, s.Settings)
	return a, a.Import(filepath.Join(s.Dir, adapterTensorsName))
}

func (s *Saved) checkBase(p *Pretrained) error {
	fingerprint, err := p.Fingerprint()
	if err == nil && fingerprint != s.Fingerprint {
		err = fmt.Errorf("%s is an adapter for another model: use %s, with the weights that it had in training", s.Dir, s.Name)
	}
	return err
}
