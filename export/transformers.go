package export

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ndlora/ndl/internal/textfile"
	"github.com/ndlora/ndl/model/safetensors"
)

//go:embed modeling_ndlora.py
var modelingCode string

// companions are the files that go with a model's weights, where it has them.
var companions = []string{"tokenizer.json", "special_tokens_map.json", "chat_template.jinja", "generation_config.json", "LICENSE"}

func modelFiles(s Source) ([]file, error) {
	files, err := weightFiles(s)
	if err != nil {
		return nil, err
	}
	for _, name := range companions {
		if _, err := os.Stat(filepath.Join(s.Dir, name)); err == nil {
			files = append(files, file{name: name, copyOf: filepath.Join(s.Dir, name)})
		}
	}
	if tokenizer, err := readObject(filepath.Join(s.Dir, "tokenizer_config.json")); err == nil {
		// This class follows tokenizer.json, as training did. A family's own may split text its own way.
		tokenizer["tokenizer_class"] = json.RawMessage(`"PreTrainedTokenizerFast"`)
		tokenizer["model_input_names"] = json.RawMessage(`["input_ids", "attention_mask"]`)
		files = append(files, jsonFile("tokenizer_config.json", tokenizer))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	config, err := modelConfig(s)
	return append(files, file{name: "modeling_ndlora.py", content: strings.NewReader(modelingCode)}, jsonFile("config.json", config)), err
}

// weightFiles are the base model's shards, byte for byte, the adapter as one more, and their index.
func weightFiles(s Source) ([]file, error) {
	var files []file
	holder, size := map[string]string{}, int64(0)
	for _, name := range s.Base.Files() {
		if filepath.Ext(name) == ".json" {
			continue
		}
		shard, err := safetensors.Open(filepath.Join(s.Dir, name))
		if err != nil {
			return nil, err
		}
		shard.Close()
		// Under the name model.safetensors, a shard would be loaded in place of the index.
		copied := file{name: fmt.Sprintf("model-%05d.safetensors", len(files)+1), copyOf: shard.Path}
		for tensor, entry := range shard.Entries {
			holder[tensor], size = copied.name, size+entry.Offsets[1]-entry.Offsets[0]
		}
		files = append(files, copied)
	}
	tensors := placed(s.Adapter)
	trained := tensorFile("model-adapter.safetensors", tensors)
	for _, t := range tensors {
		holder[t.Name], size = trained.name, size+t.Bytes()
	}
	index := map[string]any{"metadata": map[string]any{"total_size": size}, "weight_map": holder}
	return append(files, trained, jsonFile("model.safetensors.index.json", index)), nil
}

// modelConfig spells out every value as ndl understood it, so that no default of
// transformers, which differ by version and family, has a say.
func modelConfig(s Source) (map[string]any, error) {
	original, err := readObject(filepath.Join(s.Dir, "config.json"))
	if err != nil {
		return nil, err
	}
	c, settings := s.Base.Config, s.Adapter.Settings
	biased := []string{}
	for _, linear := range c.Linears() {
		if linear.Bias {
			biased = append(biased, linear.Name)
		}
	}
	return map[string]any{
		"model_type":    "ndlora",
		"architectures": []string{"NDLoraForCausalLM"},
		"auto_map": map[string]string{
			"AutoConfig":           "modeling_ndlora.NDLoraConfig",
			"AutoModelForCausalLM": "modeling_ndlora.NDLoraForCausalLM",
		},
		"dtype":      map[string]string{"bf16": "bfloat16", "fp32": "float32"}[settings.Type().String()],
		"use_cache":  true,
		"trained_on": s.Name,

		"num_hidden_layers": c.Layers, "hidden_size": c.Hidden, "intermediate_size": c.Inner,
		"num_attention_heads": c.Heads, "num_key_value_heads": c.KVHeads, "head_dim": c.HeadDim,
		"vocab_size": c.Vocab, "max_position_embeddings": c.MaxPositions, "rms_norm_eps": c.Eps,
		"tie_word_embeddings": c.Tied, "biased": biased, "head_norms": c.Type == "qwen3", "rope": c.Rope,
		"bos_token_id": original["bos_token_id"], "eos_token_id": original["eos_token_id"], "pad_token_id": original["pad_token_id"],

		"streams": settings.Streams, "prefix_length": settings.Prefix, "smoothing": settings.Smoothing,
		"lora_rank": settings.Rank, "lora_alpha": settings.Alpha, "lora_targets": settings.Targets, "shared_lora": settings.SharedLoRA,
	}, nil
}

func readObject(path string) (object map[string]json.RawMessage, err error) {
	text, err := textfile.Read(path)
	if err == nil && (json.Unmarshal(text, &object) != nil || object == nil) {
		err = fmt.Errorf("%s is not a JSON object: restore the model's own file", path)
	}
	return object, err
}
