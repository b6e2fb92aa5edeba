package model

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ndlora/ndl/internal/suggest"
	"github.com/ndlora/ndl/internal/textfile"
	"go.yaml.in/yaml/v3"
)

// Key is one setting as users name it.
type Key struct {
	Name, Help string
	Kind       reflect.Kind
	field      int
}

// Keys lists the settings in the order of run.yaml.
func Keys() []Key {
	var keys []Key
	for field := range reflect.TypeFor[Settings]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		keys = append(keys, Key{name, field.Tag.Get("help"), field.Type.Kind(), field.Index[0]})
	}
	return keys
}

func (k Key) of(s *Settings) reflect.Value { return reflect.ValueOf(s).Elem().Field(k.field) }

// Default is the key's default as a user would type it, or "" if it depends on other things.
func (k Key) Default() string {
	s := defaults()
	switch value := k.of(&s); {
	case value.IsZero():
		return ""
	case k.Kind == reflect.Slice:
		return strings.Join(s.Targets, ",")
	default:
		return fmt.Sprint(value)
	}
}

// Choice is one setting, or "preset", as a user gave it.
type Choice struct {
	Key, Value string
	Where      string // the flag, or the file and line
}

// key is the choice's key in the spelling of run.yaml.
func (c Choice) key() string { return strings.ReplaceAll(strings.ToLower(c.Key), "-", "_") }

// ReadChoices reads a run file: a flat YAML map of settings.
func ReadChoices(path string) ([]Choice, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, fmt.Errorf("%s is empty: write the settings into it, or leave it out to take the defaults", path)
	}
	var choices []Choice
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); err == io.EOF {
			return choices, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w: write one \"key: value\" on each line", path, err)
		}
		more, err := ChoicesOf(path, document.Content[0])
		if err != nil {
			return nil, err
		}
		choices = append(choices, more...)
	}
}

// ChoicesOf reads a map of settings that stands in the YAML file at path.
func ChoicesOf(path string, node *yaml.Node) ([]Choice, error) {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return nil, fmt.Errorf("%s:%d: write one \"key: value\" on each line", path, node.Line)
	}
	var choices []Choice
	for pair := range slices.Chunk(node.Content, 2) {
		c := Choice{Key: pair[0].Value, Where: fmt.Sprintf("%s:%d", path, pair[0].Line)}
		var list []string
		if pair[1].Decode(&c.Value) != nil {
			if pair[1].Decode(&list) != nil {
				return nil, fmt.Errorf("%s: %s holds nested keys: settings are flat, so move them to the top", c.Where, c.Key)
			}
			c.Value = strings.Join(list, ",")
		}
		choices = append(choices, c)
	}
	return choices, nil
}

// set parses a choice into its field.
func (s *Settings) set(c Choice) error {
	names := []string{"preset"}
	for _, key := range Keys() {
		if key.Name == c.key() {
			if err := parseInto(key.of(s), strings.ToLower(strings.TrimSpace(c.Value))); err != nil {
				return fmt.Errorf("%s: %s is %q: %w", c.Where, key.Name, c.Value, err)
			}
			return nil
		}
		names = append(names, key.Name)
	}
	return fmt.Errorf("%s: unknown setting %q: did you mean %s?", c.Where, c.Key, suggest.Nearest(c.key(), names))
}

func parseInto(field reflect.Value, text string) error {
	switch field.Kind() {
	case reflect.String:
		field.SetString(text)
	case reflect.Slice:
		targets, err := parseTargets(text)
		field.Set(reflect.ValueOf(targets))
		return err
	case reflect.Bool:
		if text == "" || yaml.Unmarshal([]byte(text), field.Addr().Interface()) != nil {
			return errors.New("use true or false")
		}
	case reflect.Float64:
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return errors.New("use a number such as 0.1 or 3e-4")
		}
		field.SetFloat(value)
	default:
		value, err := parseCount(text)
		field.SetInt(value)
		return err
	}
	return nil
}

// parseCount reads a whole number, which may be written as 20000000, 20_000_000, 2e7 or 20m.
func parseCount(text string) (int64, error) {
	text = strings.ReplaceAll(text, "_", "")
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	value, err := strconv.ParseFloat(strings.NewReplacer("k", "e3", "m", "e6", "b", "e9").Replace(text), 64)
	if err != nil || value != math.Trunc(value) || math.Abs(value) > 1<<53 {
		return 0, errors.New("use a whole number")
	}
	return int64(value), nil
}

// parseTargets returns the named projections in the order of Targets.
func parseTargets(text string) ([]string, error) {
	names := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range names {
		if name != "all" && !slices.Contains(Targets, name) {
			return nil, fmt.Errorf("did you mean %s? Use some of %s, or all", suggest.Nearest(name, Targets), strings.Join(Targets, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(Targets), func(target string) bool {
		return !slices.Contains(names, target) && !slices.Contains(names, "all")
	}), nil
}
