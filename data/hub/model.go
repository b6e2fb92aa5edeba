package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	wholeWeights = "model.safetensors"
	weightsIndex = "model.safetensors.index.json"
)

// TextFiles say how a model reads and ends text. Any of them may be absent.
var TextFiles = []string{"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "generation_config.json"}

// Model returns the folder of a model. name is a folder, or else ORG/NAME or ORG/NAME@REVISION
// on the hub, whose configuration, tokenizer and weights are fetched if the cache lacks them.
func Model(ctx context.Context, name string, progress Progress) (dir string, err error) {
	return resolve(ctx, name, progress, (*Repo).weights)
}

// Tokenizer is Model without the weights.
func Tokenizer(ctx context.Context, name string, progress Progress) (dir string, err error) {
	return resolve(ctx, name, progress, func(r *Repo, ctx context.Context, progress Progress) error {
		_, err := r.Download(ctx, "tokenizer.json", progress)
		return err
	})
}

func resolve(ctx context.Context, name string, progress Progress, essentials func(*Repo, context.Context, Progress) error) (string, error) {
	if info, err := os.Stat(name); err == nil {
		if !info.IsDir() {
			return "", fmt.Errorf("the model %s is a file: name its folder, %s", name, filepath.Dir(name))
		}
		return name, nil
	}
	hubName, revision, _ := strings.Cut(name, "@")
	if !IsName(hubName) {
		return "", fmt.Errorf("there is no model folder %q: give a folder that exists, or a hub name such as Qwen/Qwen2.5-0.5B", name)
	}
	repo := newRepo("models", hubName, revision)
	config, err := repo.Download(ctx, "config.json", progress)
	if err != nil {
		return "", fmt.Errorf("there is no model folder %q, and the hub gave no such model: %w", name, err)
	}

	offline := newRepo("models", hubName, revision)
	offline.client.offline = true
	cached := essentials(offline, ctx, nil) == nil
	if cached {
		// Another tool may have filled the cache without asking for every optional file.
		// They are worth a brief try, but no reason to fail without a network.
		repo.client.tries, repo.client.patience = 1, 2*time.Second
	}
	for _, file := range TextFiles {
		if _, err := repo.optional(ctx, file, progress); err != nil {
			if cached || repo.client.offline {
				break
			}
			return "", err
		}
	}
	return filepath.Dir(config), essentials(repo, ctx, progress)
}

func (r *Repo) weights(ctx context.Context, progress Progress) error {
	index, sharded := r.cached(weightsIndex)
	if !sharded {
		if found, err := r.optional(ctx, wholeWeights, progress); found || err != nil {
			return err
		}
		if found, err := r.optional(ctx, weightsIndex, progress); err != nil {
			return err
		} else if !found {
			return fmt.Errorf("%s has neither %s nor %s: ndl reads only safetensors weights", r.name, wholeWeights, weightsIndex)
		}
	}
	text, err := os.ReadFile(index)
	if err != nil {
		return err
	}
	var shards struct {
		Of map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &shards); err != nil {
		return fmt.Errorf("%s: %w", index, err)
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(shards.Of))) {
		if _, err := r.Download(ctx, shard, progress); err != nil {
			return err
		}
	}
	return nil
}
