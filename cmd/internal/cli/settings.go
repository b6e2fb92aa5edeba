package cli

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ndlora/ndl/model"
	"github.com/spf13/pflag"
)

// Settings collects a run's settings from a command line.
type Settings struct {
	file  string
	flags []model.Choice
	set   *pflag.FlagSet
}

// Flags adds --preset, --config and a flag for every setting.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	s.set = flags
	flags.StringVar(&s.file, "config", "", "YAML `file` of settings; flags win over it")
	s.Only(flags)
}

// Only adds the flags of the named settings, or of all and --preset if none is named.
func (s *Settings) Only(flags *pflag.FlagSet, names ...string) {
	flags.SortFlags = false
	if len(names) == 0 {
		flags.Var(&setting{s, "preset", "name", ""}, "preset", "a variant of the paper: "+strings.Join(model.Presets(), ", "))
	}
	kinds := map[reflect.Kind]string{
		reflect.Int: "int", reflect.Int64: "int", reflect.Float64: "float",
		reflect.Bool: "bool", reflect.String: "string", reflect.Slice: "list",
	}
	for _, key := range model.Keys() {
		if len(names) > 0 && !slices.Contains(names, key.Name) {
			continue
		}
		flag := flags.VarPF(&setting{s, key.Name, kinds[key.Kind], key.Default()}, flagName(key.Name), "", key.Help)
		if key.Kind == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
	}
}

// Resolve returns the settings for a model. Later wins: defaults, the preset, the file, flags.
func (s *Settings) Resolve(c model.Config) (model.Settings, error) {
	var fromFile []model.Choice
	if s.file != "" {
		var err error
		if fromFile, err = model.ReadChoices(s.file); err != nil {
			return model.Settings{}, err
		}
	}
	for _, choice := range fromFile {
		if flag := s.set.Lookup(flagName(strings.ToLower(choice.Key))); flag != nil {
			if _, isSetting := flag.Value.(*setting); !isSetting {
				return model.Settings{}, fmt.Errorf("%s: %s is not a setting: pass it on the command line, as --%s", choice.Where, choice.Key, flag.Name)
			}
		}
	}
	return model.Resolve(c, fromFile, s.flags)
}

// setting is the flag of one key. Package model parses its text, as it does a file's.
type setting struct {
	all             *Settings
	key, kind, text string
}

func (f *setting) String() string { return f.text }
func (f *setting) Type() string   { return f.kind }

func (f *setting) Set(text string) error {
	i := slices.IndexFunc(f.all.flags, func(c model.Choice) bool { return c.Key == f.key })
	switch {
	case i < 0:
		f.all.flags = append(f.all.flags, model.Choice{Key: f.key, Value: text, Where: "--" + flagName(f.key)})
	case f.kind == "list":
		f.all.flags[i].Value += "," + text
	default:
		f.all.flags[i].Value = text
	}
	return nil
}
