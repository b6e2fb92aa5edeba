package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ndlora/ndl/internal/suggest"
)

// presets are the paper's variants. Each finds s.Streams as the user chose it.
var presets = map[string]func(s *Settings, c Config){
	"nd-lora":        func(*Settings, Config) {},
	"standard":       func(s *Settings, _ Config) { s.Streams, s.Targets, s.Rank, s.BTLambda = 1, Targets, 64, 0 },
	"parscale":       func(s *Settings, _ Config) { parScale(s); s.BTLambda = 0 },
	"parscale-bt":    func(s *Settings, c Config) { parScale(s); absoluteBT(s, c) },
	"stream-lora":    func(s *Settings, _ Config) { s.Targets, s.BTLambda = Targets, 0 },
	"stream-lora-bt": func(s *Settings, c Config) { s.Targets = Targets; absoluteBT(s, c) },
	"no-mlp":         func(s *Settings, c Config) { s.Targets, s.BTLayer = Targets[:4], depth(c, 2, 3) },
	"no-attention":   func(s *Settings, c Config) { s.Targets, s.BTLayer = Targets[4:], depth(c, 2, 3) },
}

// Presets names the paper's variants.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }

// matchedRank is the rank of the baseline that the paper sets beside P streams.
func matchedRank(streams int) int { return 16 * streams }

func parScale(s *Settings) { s.SharedLoRA, s.Targets, s.Rank = true, Targets, matchedRank(s.Streams) }

func absoluteBT(s *Settings, c Config) {
	s.BTLayer, s.BTScale = depth(c, 2, 3), "absolute"
	s.BTLambda = 0.1 * 4096 / (float64(c.Hidden) * float64(c.Hidden-1) / 2)
}

// depth is the block that lies a fraction of the way up.
func depth(c Config, numerator, denominator int) int { return max(1, c.Layers*numerator/denominator) }

func defaultLambda(streams int) float64 {
	switch {
	case streams == 2:
		return 0.29
	case streams >= 8:
		return 0.127
	}
	return 0.578
}

// Resolve makes checked settings from the defaults, then the last preset named, then each
// layer of choices in turn. The run's length stays open until Fit.
func Resolve(c Config, layers ...[]Choice) (Settings, error) {
	// Defaults and presets depend on P, so the choices are read once to learn it.
	chosen := defaults()
	preset, err := chosen.apply(layers)
	if err != nil {
		return Settings{}, err
	}
	s := defaults()
	s.Streams, s.BTLayer, s.BTLambda = chosen.Streams, depth(c, 5, 6), defaultLambda(chosen.Streams)
	presets[preset](&s, c)
	s.apply(layers) // the first reading found no fault
	s.Targets = slices.Clone(s.Targets)
	if preset == "standard" && s.Streams > 1 {
		return s, fmt.Errorf("preset standard has one stream, not %d: for the baseline beside P = %[1]d, leave out streams and set rank to %d",
			s.Streams, matchedRank(s.Streams))
	}
	return s, locate(s.Check(c), slices.Concat(layers...))
}

// locate adds where a bad value was given.
func locate(err error, choices []Choice) error {
	if bad, ok := errors.AsType[badValue](err); ok {
		for _, c := range slices.Backward(choices) {
			if c.key() == bad.key {
				return fmt.Errorf("%s: %w", c.Where, err)
			}
		}
	}
	return err
}

// apply sets each choice and returns the preset that was named last.
func (s *Settings) apply(layers [][]Choice) (preset string, err error) {
	preset = "nd-lora"
	for _, layer := range layers {
		seen := map[string]Choice{}
		for _, c := range layer {
			// The three ways to give the run's length are one setting.
			key := c.key()
			if key == "steps" || key == "tokens" || key == "epochs" {
				key, s.Steps, s.Tokens, s.Epochs = "the run's length", 0, 0, 0
			}
			if earlier, twice := seen[key]; twice {
				return "", fmt.Errorf("%s and %s both set %s: keep one", earlier.Where, c.Where, key)
			}
			seen[key] = c
			if key == "preset" {
				if preset = strings.ReplaceAll(strings.ToLower(c.Value), "_", "-"); presets[preset] == nil {
					return "", fmt.Errorf("%s: unknown preset %q: did you mean %s?", c.Where, c.Value, suggest.Nearest(preset, Presets()))
				}
			} else if err := s.set(c); err != nil {
				return "", err
			}
			if key != c.key() && s.Steps <= 0 && s.Tokens <= 0 && s.Epochs <= 0 {
				return "", fmt.Errorf("%s: %s is %s: use a value above 0", c.Where, c.key(), c.Value)
			}
		}
	}
	return preset, nil
}
