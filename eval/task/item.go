package task

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ndlora/ndl/data/records"
)

// Item is one row of a task, as text.
type Item struct {
	Lead    string   // the instruction and the shots, which nearly all rows share
	Prompt  string   // the row's own part
	Choices []string // for Judge, Yes and No
	Right   []bool   // of each choice
	Answers []string // the right replies or choices
}

// Pair is a context, and a continuation of it that is to be scored.
type Pair struct{ Context, Continuation string }

// Pairs gives what is scored for each of an item's choices.
func (d *Definition) Pairs(item Item) []Pair {
	pairs := make([]Pair, len(item.Choices))
	for i, choice := range item.Choices {
		if d.Kind == Blank {
			before, after, _ := strings.Cut(item.Prompt, "_")
			pairs[i] = Pair{before + choice, " " + strings.TrimFunc(after, isSpace)}
		} else {
			pairs[i] = Pair{item.Lead + item.Prompt, d.Delimiter + choice}
		}
		// Spaces belong to the word that follows them, as they do in a tokenizer.
		context := strings.TrimRightFunc(pairs[i].Context, isSpace)
		pairs[i] = Pair{context, pairs[i].Context[len(context):] + pairs[i].Continuation}
	}
	return pairs
}

// item renders a record, without its Lead.
func (d *Definition) item(record records.Record) (Item, error) {
	fields, err := record.Fields()
	if err != nil {
		return Item{}, err
	}
	r := &row{columns: fields.Map()}
	item := Item{Prompt: r.fill(d.Prompt)}
	if !r.filled {
		r.fail("the prompt %q gets no text from this row: fill in its columns, or remove the row", d.Prompt)
	}
	switch d.Kind {
	case Generate:
		if item.Answers = r.list(d.Answer); strings.Join(item.Answers, "") == "" {
			r.fail("column %q holds no answer: fill it in, or remove the row", d.Answer)
		}
	case Judge:
		item.Choices = []string{"Yes", "No"}
		verdict := strings.ToLower(strings.TrimSpace(r.text(d.Answer)))
		if item.Right = []bool{verdict == "yes", verdict == "no"}; !slices.Contains(item.Right, true) {
			r.fail("column %q is %q: it must be yes or no", d.Answer, verdict)
		}
	case Choice, Blank:
		item.Choices = d.choices(r)
		item.Right = d.right(r, item.Choices)
	}
	if d.Kind == Blank && !strings.Contains(item.Prompt, "_") {
		r.fail("the prompt has no _ to mark the blank")
	}
	for i, right := range item.Right {
		if right {
			item.Answers = append(item.Answers, item.Choices[i])
		}
	}
	if r.err != nil {
		return Item{}, record.Errorf("%w", r.err)
	}
	return item, nil
}

func (d *Definition) choices(r *row) []string {
	var choices []string
	for _, template := range d.Choices.templates {
		// An empty choice would nearly always be the likeliest.
		choice := r.fill(template)
		if strings.TrimFunc(choice, isSpace) == "" {
			r.fail("the choice %q is empty: fill it in, or give choices a column that holds a list, of any length", template)
		}
		choices = append(choices, choice)
	}
	if column := d.Choices.column; column != "" {
		if choices = r.list(column); len(choices) < 2 {
			r.fail(`column %q must hold a list of two or more choices, such as ["a", "b"]`, column)
		}
	}
	return choices
}

// right says which of the choices are.
func (d *Definition) right(r *row, choices []string) []bool {
	right := make([]bool, len(choices))
	switch {
	case d.AnswerIndex != "":
		text := strings.TrimSpace(r.text(d.AnswerIndex))
		index, err := strconv.ParseFloat(text, 64) // a spreadsheet may have written 1.0
		for i := range right {
			right[i] = err == nil && index == float64(i+d.FirstIndex)
		}
		if !slices.Contains(right, true) {
			r.fail("column %q is %q: it must be from %d to %d (first_index says where counting starts)",
				d.AnswerIndex, text, d.FirstIndex, d.FirstIndex+len(choices)-1)
		}
	case d.AnswerLabels != "":
		labels := r.list(d.AnswerLabels)
		valid := len(labels) == len(choices)
		for i := 0; valid && i < len(right); i++ {
			label, err := strconv.ParseBool(labels[i])
			right[i], valid = label, err == nil
		}
		if !valid || !slices.Contains(right, true) {
			r.fail("column %q is %v: it needs a 0 or a 1 for each of the %d choices, and at least one 1", d.AnswerLabels, labels, len(choices))
		}
	default:
		answers := r.list(d.Answer)
		for i, choice := range choices {
			right[i] = slices.ContainsFunc(answers, func(a string) bool { return strings.TrimSpace(a) == strings.TrimSpace(choice) })
		}
		if !slices.Contains(right, true) {
			r.fail("column %q is %q, which is none of the choices %q", d.Answer, answers, choices)
		}
	}
	return right
}
