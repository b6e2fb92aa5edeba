package infer

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ndlora/ndl/internal/textfile"
	"github.com/tidwall/gjson"
)

// ReadEnds lists the tokens that end a reply: the tokenizer's own, which the caller gives, and
// those of the generation_config.json in a model's folder, if there is one.
func ReadEnds(dir string, eos int32) ([]int32, error) {
	ends, path := []int32{eos}, filepath.Join(dir, "generation_config.json")
	config, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ends, nil
	} else if err != nil {
		return nil, err
	} else if !gjson.ValidBytes(config) {
		return nil, fmt.Errorf("%s is not JSON: mend it or remove it", path)
	}
	for _, id := range gjson.GetBytes(config, "eos_token_id").Array() {
		ends = append(ends, int32(id.Int()))
	}
	return ends, nil
}
