package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/internal/textfile"
	"github.com/ndlora/ndl/model/safetensors"
)

const (
	configName  = "config.json"
	weightsName = "model.safetensors"
	indexName   = weightsName + ".index.json"
)

// Pretrained is a frozen model on the host, with every tensor's shape checked.
type Pretrained struct {
	Config Config

	read   func(dst []byte, t device.Type, name string, first int) error
	names  []string
	shards []*safetensors.File

	mu          sync.Mutex
	fingerprint string
}

// Open checks a model folder in Hugging Face's layout.
func Open(dir string) (*Pretrained, error) {
	config, err := ReadConfig(filepath.Join(dir, configName))
	if err != nil {
		return nil, err
	}
	p := &Pretrained{Config: config, names: []string{configName}}
	if err := p.openShards(dir); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Pretrained) openShards(dir string) error {
	names := []string{weightsName}
	if _, err := os.Stat(filepath.Join(dir, weightsName)); err != nil {
		if names, err = readIndex(dir); err != nil {
			return err
		}
		p.names = append(p.names, indexName)
	}
	p.names = append(p.names, names...)
	holder := map[string]*safetensors.File{}
	for _, name := range names {
		shard, err := safetensors.Open(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s lacks the shard %s: copy or download it", dir, name)
		}
		if err != nil {
			return err
		}
		p.shards = append(p.shards, shard)
		for tensor := range shard.Entries {
			holder[tensor] = shard
		}
	}
	p.read = func(dst []byte, t device.Type, name string, first int) error {
		return holder[name].Read(dst, t, name, first)
	}
	p.Config.Tied = p.Config.Tied && holder[headName] == nil
	return checkTensors(dir, p.Config.tensors(), holder)
}

func readIndex(dir string) ([]string, error) {
	path := filepath.Join(dir, indexName)
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither %s nor %s: save the model as safetensors", dir, weightsName, indexName)
	}
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("%s: %w: copy or download it again", path, err)
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names the shard %q: shards must lie in the model's folder", path, name)
		}
	}
	return names, nil
}

func checkTensors(dir string, shapes map[string][]int, holder map[string]*safetensors.File) error {
	const fix = "use the config.json that belongs to these weights"
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		shard := holder[name]
		if shard == nil {
			return fmt.Errorf("%s lacks the tensor %s: download the model again, or %s", dir, name, fix)
		}
		if shape := shard.Entries[name].Shape; !slices.Equal(shape, shapes[name]) {
			return fmt.Errorf("%s: tensor %s has shape %v, but the config calls for %v: %s", shard.Path, name, shape, shapes[name], fix)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(holder)) {
		// Old exports store RoPE's rates, which follow from the config.
		if shapes[name] == nil && !strings.HasSuffix(name, "rotary_emb.inv_freq") {
			return fmt.Errorf("%s holds the tensor %s, which the config has no place for: %s", holder[name].Path, name, fix)
		}
	}
	return nil
}

// Files names what Open read, relative to the model's folder.
func (p *Pretrained) Files() []string { return p.names }

// Fingerprint identifies the model by its shape and all its values, at bf16, whatever
// folder, shards or type they are stored in. The first call reads the whole model.
func (p *Pretrained) Fingerprint() (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fingerprint != "" {
		return p.fingerprint, nil
	}
	c, shapes := p.Config, p.Config.tensors()
	names, checksums := slices.Sorted(maps.Keys(shapes)), make([]uint32, len(shapes))
	if err := spread(len(names), func(i int) (err error) {
		checksums[i], err = p.checksum(names[i], product(shapes[names[i]]))
		return err
	}); err != nil {
		return "", err
	}
	sum, r := sha256.New(), c.Rope
	fmt.Fprintln(sum, c.Type, c.Heads, c.Eps, r.Theta, r.Factor, r.LowFrequency, r.HighFrequency, r.OriginalPositions)
	for i, name := range names {
		fmt.Fprintln(sum, name, shapes[name], checksums[i])
	}
	p.fingerprint = hex.EncodeToString(sum.Sum(nil)[:16])
	return p.fingerprint, nil
}

// fill reads a whole tensor, a large one on all cores.
func (p *Pretrained) fill(dst []byte, t device.Type, name string) error {
	const share = 1 << 20 // values
	parts := slices.Collect(slices.Chunk(dst, share*t.Size()))
	return spread(len(parts), func(i int) error { return p.read(parts[i], t, name, i*share) })
}

var pieces = sync.Pool{New: func() any { return new([pieceValues]uint16) }}

// checksum is that of a tensor of n values, at bf16.
func (p *Pretrained) checksum(name string, n int) (sum uint32, err error) {
	buffer := pieces.Get().(*[pieceValues]uint16)
	defer pieces.Put(buffer)
	for first := 0; first < n && err == nil; first += pieceValues {
		piece := device.Raw(buffer[:min(pieceValues, n-first)])
		err = p.read(piece, device.BF16, name, first)
		sum = crc32.Update(sum, castagnoli, piece)
	}
	return sum, err
}

// spread does n things on all cores, and returns the error of the first that has one.
func spread(n int, do func(i int) error) error {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		group.Go(func() error { errs[i] = do(i); return nil })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// Close closes the model's files. A Backbone loaded from it stays usable.
func (p *Pretrained) Close() {
	for _, shard := range p.shards {
		shard.Close()
	}
}
