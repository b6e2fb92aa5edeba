package sweep

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/ndlora/ndl/internal/suggest"
	"github.com/ndlora/ndl/internal/textfile"
	"github.com/ndlora/ndl/model"
	"go.yaml.in/yaml/v3"
)

// MaxRuns is the most runs that a file may ask for.
const MaxRuns = 1000

// Sweep is a sweep's file.
type Sweep struct {
	Model     string
	Data      []string
	TextField string
	Settings  []model.Choice // of every run
	Eval      []model.Choice // flags of ndl eval
	Runs      []Run
}

// Run is one point of the grid.
type Run struct {
	Name     string
	Settings []model.Choice
}

// source is the path of the file that is being read.
type source string

func (f source) errorf(at *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", f, at.Line, fmt.Sprintf(format, args...))
}

// Read reads a sweep's file and spreads its grids.
func Read(path string) (*Sweep, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	s, f, seen := &Sweep{}, source(path), map[string]bool{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w: indent with spaces and not tabs, put a plain space after each colon, and leave out ``` lines", path, err)
		}
		err := f.each(document.Content[0], func(key, value *yaml.Node) error {
			name := Spelling(key.Value)
			if seen[name] {
				return f.errorf(key, "%s is given twice: keep one", name)
			}
			seen[name] = true
			return s.set(f, key, value)
		})
		if err != nil {
			return nil, err
		}
	}
	if len(s.Runs) == 0 {
		return nil, fmt.Errorf("%s has no runs: add some, such as \"runs: {first: {preset: nd-lora}}\"", path)
	}
	return s, nil
}

// OverrideEval puts choices in the place of the file's own for evaluation.
func (s *Sweep) OverrideEval(choices []model.Choice) {
	for _, c := range choices {
		s.Eval = append(slices.DeleteFunc(s.Eval, func(old model.Choice) bool { return Spelling(old.Key) == Spelling(c.Key) }), c)
	}
}

// Spelling is a key as sweep files spell it, whatever its case and separator.
func Spelling(key string) string { return strings.ReplaceAll(strings.ToLower(key), "-", "_") }

func (s *Sweep) set(f source, key, value *yaml.Node) (err error) {
	switch Spelling(key.Value) {
	case "model":
		s.Model, err = f.text(key, value)
	case "text_field":
		s.TextField, err = f.text(key, value)
	case "data":
		for _, item := range items(value) {
			name, fault := f.text(key, item)
			s.Data, err = append(s.Data, name), cmp.Or(err, fault)
		}
	case "settings":
		s.Settings, err = model.ChoicesOf(string(f), value)
	case "eval":
		s.Eval, err = model.ChoicesOf(string(f), value)
	case "runs":
		err = f.each(value, func(name, settings *yaml.Node) error { return s.addRuns(f, name, settings) })
	default:
		keys := []string{"model", "data", "text_field", "settings", "eval", "runs"}
		err = f.errorf(key, "unknown key %q: did you mean %s? Settings of training go under settings", key.Value, suggest.Nearest(key.Value, keys))
	}
	return err
}

// each visits the entries of a map, which may be left empty.
func (f source) each(node *yaml.Node, visit func(key, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return f.errorf(node, "write one \"key: value\" on each line")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if err := visit(pair[0], cmp.Or(pair[1].Alias, pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func (f source) text(key, value *yaml.Node) (text string, err error) {
	if value.Decode(&text) != nil || text == "" {
		return "", f.errorf(value, "%s needs a name", key.Value)
	}
	return text, nil
}

// items takes a single value as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

// runName keeps a run's folder inside the sweep's.
var runName = regexp.MustCompile(`^\w[\w.+-]{0,199}$`)

// ReportFolder is where a sweep's report goes, so no run may take that name.
const ReportFolder = "report"

func (s *Sweep) addRuns(f source, name, settings *yaml.Node) error {
	runs := []Run{{Name: name.Value}}
	err := f.each(settings, func(key, value *yaml.Node) (err error) {
		switch name := Spelling(key.Value); {
		case name == "grid":
			return f.each(value, func(key, values *yaml.Node) error {
				runs, err = f.multiply(runs, key, items(values), true)
				return err
			})
		case name != "targets" && len(items(value)) > 1:
			return f.errorf(key, "%s has several values: move it under grid", key.Value)
		}
		runs, err = f.multiply(runs, key, []*yaml.Node{value}, false)
		return err
	})
	if err != nil {
		return err
	}
	for _, run := range runs {
		switch {
		case !runName.MatchString(run.Name) || strings.EqualFold(run.Name, ReportFolder):
			return f.errorf(name, "%q cannot name a run: use letters, digits, hyphens and dots, but not %s", run.Name, ReportFolder)
		case slices.ContainsFunc(s.Runs, func(r Run) bool { return strings.EqualFold(r.Name, run.Name) }):
			return f.errorf(name, "two runs are named %s: rename or remove one", run.Name)
		case len(s.Runs) == MaxRuns:
			return f.errorf(name, "there are over %d runs: split the sweep", MaxRuns)
		}
		s.Runs = append(s.Runs, run)
	}
	return nil
}

// multiply gives each run each of a key's values, and with rename, adds the value to its name.
func (f source) multiply(runs []Run, key *yaml.Node, values []*yaml.Node, rename bool) ([]Run, error) {
	if n := len(runs) * len(values); n == 0 || n > MaxRuns {
		return nil, f.errorf(key, "%s makes a grid of %d runs: use from 1 to %d", key.Value, n, MaxRuns)
	}
	var all []Run
	for _, run := range runs {
		for _, value := range values {
			choices, err := model.ChoicesOf(string(f), &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, value}})
			if err != nil {
				return nil, err
			}
			next := Run{run.Name, slices.Concat(run.Settings, choices)}
			if rename {
				next.Name += "-" + label(choices[0])
			}
			all = append(all, next)
		}
	}
	return all, nil
}

// label is how a grid's value shows in a name: p4, r32, alpha64 or parscale.
func label(c model.Choice) string {
	key := Spelling(c.Key)
	if short, ok := map[string]string{"streams": "p", "rank": "r", "preset": "", "targets": ""}[key]; ok {
		key = short
	}
	return key + strings.NewReplacer(",", "+", " ", "").Replace(c.Value)
}
