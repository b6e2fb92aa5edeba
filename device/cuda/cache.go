//go:build cuda

package cuda

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/singleflight"
)

// cacheFormat is part of every file's name, so that versions never read each other's files.
const cacheFormat = "v1"

var making singleflight.Group

// remember returns what produce gave for this key, in this process or an earlier one. GPUs that ask
// together share one answer. Without a cache folder that can be written, each run starts afresh.
func remember(key, extension string, produce func() ([]byte, error)) ([]byte, error) {
	name := fmt.Sprintf("%s-%x%s", cacheFormat, sha256.Sum256([]byte(key)), extension)
	value, err, _ := making.Do(name, func() (any, error) {
		root, err := os.UserCacheDir()
		if err != nil {
			return produce()
		}
		path := filepath.Join(root, "ndl", "cuda", name)
		if value, ok := readChecked(path); ok {
			return value, nil
		}
		value, err := produce()
		if err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
			sum := sha256.Sum256(value)
			_ = renameio.WriteFile(path, append(value, sum[:]...), 0o600)
		}
		return value, err
	})
	return value.([]byte), err
}

// readChecked reads a file that ends in its checksum. The driver takes a cubin without its
// length, and would read past the end of a damaged one.
func readChecked(path string) (value []byte, ok bool) {
	file, err := os.ReadFile(path)
	size := len(file) - sha256.Size
	if err != nil || size < 0 || sha256.Sum256(file[:size]) != [sha256.Size]byte(file[size:]) {
		return nil, false
	}
	return file[:size], true
}
