package task

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/internal/suggest"
	"github.com/ndlora/ndl/internal/textfile"
	"go.yaml.in/yaml/v3"
)

// Kind is how a task is asked and scored.
type Kind string

// The kinds of task.
const (
	Choice     Kind = "choice"     // the likeliest continuation of the prompt
	Blank      Kind = "blank"      // the choice for the prompt's "_" that makes the rest of it likeliest
	Generate   Kind = "generate"   // exact match of a greedy reply
	Judge      Kind = "judge"      // a greedy reply of Yes or No
	Perplexity Kind = "perplexity" // bits per byte of the prompt
)

// Definition is one task of a YAML file. docs/evaluation.md describes the keys.
type Definition struct {
	Name     string `yaml:"name"`
	Category string `yaml:"category"`
	Kind     Kind   `yaml:"kind"`

	Data     string `yaml:"data"`
	Examples string `yaml:"examples"`
	DataName string `yaml:"data_name"`
	Hub      struct {
		Repo     string `yaml:"repo"`
		Revision string `yaml:"revision"`
		Rows     string `yaml:"rows"`
		Examples string `yaml:"examples"`
	} `yaml:"hub"`
	Preamble struct {
		GitHub string `yaml:"github"`
	} `yaml:"preamble"`

	Instruction string  `yaml:"instruction"`
	Prompt      string  `yaml:"prompt"`
	Choices     choices `yaml:"choices"`
	Shots       int     `yaml:"shots"`
	Separator   string  `yaml:"separator"`
	Delimiter   string  `yaml:"delimiter"`

	Answer       string `yaml:"answer"`
	AnswerIndex  string `yaml:"answer_index"`
	AnswerLabels string `yaml:"answer_labels"`
	FirstIndex   int    `yaml:"first_index"`

	ScoreProbability bool     `yaml:"score_probability"`
	Stop             []string `yaml:"stop"`
	MaxTokens        int      `yaml:"max_tokens"`
	KeepArticles     bool     `yaml:"keep_articles"`
	Detokenize       bool     `yaml:"detokenize"`

	dir string // of the YAML file
}

// choices is a column that holds a list, or a template for each choice.
type choices struct {
	column    string
	templates []string
}

func (c *choices) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&c.column)
	}
	return node.Decode(&c.templates)
}

const (
	anyKindKeys = "name category kind data data_name hub prompt "
	promptKeys  = "examples preamble instruction shots separator delimiter answer "
	choiceKeys  = "choices answer_index answer_labels first_index score_probability "
)

// keysOf lists the keys that mean something to each kind, so that no other is passed over in silence.
var keysOf = map[Kind]string{
	Choice:     anyKindKeys + promptKeys + choiceKeys,
	Blank:      anyKindKeys + choiceKeys + "answer",
	Generate:   anyKindKeys + promptKeys + "stop max_tokens keep_articles",
	Judge:      anyKindKeys + promptKeys + "stop max_tokens",
	Perplexity: anyKindKeys + "detokenize",
}

// maxShots bounds the shots of one task.
const maxShots = 1000

//go:embed builtin.yaml
var builtinYAML []byte

// Builtin returns the twelve benchmarks of the paper.
func Builtin() []*Definition {
	all, err := parse("builtin.yaml", builtinYAML)
	if err != nil {
		panic(err)
	}
	return all
}

// Names lists the tasks' names.
func Names(tasks []*Definition) []string {
	names := make([]string, len(tasks))
	for i, d := range tasks {
		names[i] = d.Name
	}
	return names
}

// Select finds tasks: each of wanted is a built-in one's name, "all" for all of those, or a YAML file.
func Select(wanted []string) ([]*Definition, error) {
	if len(wanted) == 0 {
		return nil, errors.New("no task is named: name one, or say all")
	}
	var tasks []*Definition
	for _, name := range wanted {
		found, err := find(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		for _, d := range found {
			if slices.Contains(Names(tasks), d.Name) {
				return nil, fmt.Errorf("two of the tasks are called %s: name each once", d.Name)
			}
			tasks = append(tasks, d)
		}
	}
	return tasks, nil
}

func find(name string) ([]*Definition, error) {
	builtin, lower := Builtin(), strings.ToLower(name)
	known := Names(builtin)
	switch i := slices.Index(known, strings.ReplaceAll(lower, "-", "_")); {
	case i >= 0:
		return builtin[i : i+1], nil
	case lower == "all":
		return builtin, nil
	case filepath.Ext(lower) == ".yaml" || filepath.Ext(lower) == ".yml":
		text, err := textfile.Read(name)
		if err != nil {
			return nil, err
		}
		return parse(name, text)
	case name == "":
		return nil, errors.New("a task's name is empty: check the commas between the tasks")
	}
	return nil, fmt.Errorf("there is no task %q: did you mean %s? The tasks are %s, or a .yaml file of your own",
		name, suggest.Nearest(lower, known), strings.Join(known, ", "))
}

// parse reads a task from each document of a YAML file.
func parse(path string, text []byte) ([]*Definition, error) {
	var tasks []*Definition
	// One decoder sees which keys are there, and the other refuses unknown ones at any depth.
	loose, strict := yaml.NewDecoder(bytes.NewReader(text)), yaml.NewDecoder(bytes.NewReader(text))
	strict.KnownFields(true)
	for {
		var keys map[string]yaml.Node
		if err := loose.Decode(&keys); err == io.EOF && len(tasks) > 0 {
			return tasks, nil
		} else if err == io.EOF {
			return nil, fmt.Errorf("%s defines no task: give at least name, kind, data and prompt", path)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		d := &Definition{
			Category: results.General, Separator: "\n\n", Delimiter: " ",
			Stop: []string{"\n", ".", ","}, MaxTokens: 256, dir: filepath.Dir(path),
		}
		err := strict.Decode(d)
		if len(keys) == 0 {
			continue
		}
		if err = cmp.Or(checkKeys(keys), err); err == nil {
			err = d.check()
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		tasks = append(tasks, d)
	}
}

func checkKeys(keys map[string]yaml.Node) error {
	kind := keys["kind"].Value
	allowed := strings.Fields(keysOf[Kind(kind)])
	if len(allowed) == 0 {
		return fmt.Errorf("kind is %q: write kind: choice, blank, generate, judge or perplexity", kind)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if node := keys[key]; !slices.Contains(allowed, key) {
			return fmt.Errorf("line %d: a task of kind %s has no key %q: did you mean %s?", node.Line, kind, key, suggest.Nearest(key, allowed))
		} else if key == "prompt" && node.Kind == yaml.MappingNode {
			return fmt.Errorf("line %d: a prompt that starts with { needs quotes around it", node.Line)
		}
	}
	return nil
}

var plainName = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

func (d *Definition) check() error {
	answers := len(slices.DeleteFunc([]string{d.Answer, d.AnswerIndex, d.AnswerLabels}, func(s string) bool { return s == "" }))
	switch {
	case !plainName.MatchString(d.Name):
		return fmt.Errorf("name is %q: use up to 100 letters, digits, underscores, hyphens and dots", d.Name)
	case !slices.Contains([]string{results.Hallucination, results.Knowledge, results.General}, d.Category):
		return fmt.Errorf("category is %q: use hallucination, knowledge or general", d.Category)
	case !placeholder.MatchString(d.Prompt):
		return errors.New(`there is no prompt with a {column} in it: write one such as prompt: "Q: {question}\nA:"`)
	case d.chooses() && d.Choices.column == "" && len(d.Choices.templates) < 2:
		return errors.New(`choices must name a column that holds a list, or list two or more, such as ["{a}", "{b}"]`)
	case d.chooses() && answers != 1:
		return errors.New("give one of answer, answer_index and answer_labels")
	case d.Generates() && answers != 1:
		return errors.New("there is no answer: name the column that holds it")
	case d.Shots < 0 || d.Shots > maxShots:
		return fmt.Errorf("shots is %d: use 0 to %d", d.Shots, maxShots)
	case d.Shots == 0 && d.Examples != "":
		return errors.New("examples are given but no shots: say how many to show")
	case d.MaxTokens < 1:
		return fmt.Errorf("max_tokens is %d: use 1 or more", d.MaxTokens)
	case slices.Contains(d.Stop, ""):
		return errors.New("one of stop is empty: remove it")
	case d.Hub.Repo+d.Hub.Rows != "" && (!hub.IsName(d.Hub.Repo) || d.Hub.Rows == ""):
		return errors.New("hub needs a repo, ORG/NAME, and rows, the path of a file in it")
	}
	return nil
}

func (d *Definition) chooses() bool { return d.Kind == Choice || d.Kind == Blank }

// Generates reports whether the model writes a reply.
func (d *Definition) Generates() bool { return d.Kind == Generate || d.Kind == Judge }

// Metric names the task's score.
func (d *Definition) Metric() string {
	switch d.Kind {
	case Generate:
		return "em"
	case Perplexity:
		return results.BitsPerByte
	}
	return "acc"
}
