package export

import (
	"fmt"
	"path/filepath"
	"strings"
)

func peftFiles(s Source) ([]file, error) {
	settings := s.Adapter.Settings
	if settings.Streams > 1 {
		return nil, fmt.Errorf("the adapter has %d streams, and PEFT has no place for streams, their prefixes or the aggregator: use the format %s",
			settings.Streams, Transformers)
	}
	tensors, rename := placed(s.Adapter), strings.NewReplacer("lora_a", "lora_A.weight", "lora_b", "lora_B.weight")
	for i, t := range tensors {
		tensors[i].Name, tensors[i].Shape = "base_model.model."+rename.Replace(t.Name), t.Shape[1:]
	}
	config := map[string]any{
		"peft_type": "LORA", "task_type": "CAUSAL_LM", "inference_mode": true, "bias": "none",
		"base_model_name_or_path": s.Name,
		"r":                       settings.Rank,
		"lora_alpha":              settings.Alpha,
		"lora_dropout":            settings.Dropout,
		"target_modules":          settings.Targets,
	}
	if name, revision, pinned := strings.Cut(s.Name, "@"); pinned && !filepath.IsAbs(s.Name) {
		config["base_model_name_or_path"], config["revision"] = name, revision
	}
	return []file{tensorFile("adapter_model.safetensors", tensors), jsonFile("adapter_config.json", config)}, nil
}
