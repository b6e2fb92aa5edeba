package task

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"

	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/eval/results"
)

// Options say where rows come from, and which are taken.
type Options struct {
	DataDir  string // in place of the hub
	Limit    int    // the first rows; 0 takes all
	Seed     int64  // draws the shots
	Progress hub.Progress
}

// Task is a Definition with its rows.
type Task struct {
	*Definition
	Items []Item
}

// Load reads and checks a task's rows, and downloads them first if need be.
func (d *Definition) Load(ctx context.Context, o Options) (*Task, error) {
	t := &Task{Definition: d}
	if err := t.load(ctx, o); err != nil {
		return nil, fmt.Errorf("task %s: %w", d.Name, err)
	}
	return t, nil
}

func (t *Task) load(ctx context.Context, o Options) error {
	from, err := t.locate(ctx, o)
	if err != nil {
		return err
	}
	for record, err := range readAll(from.rows) {
		if err != nil {
			return err
		}
		item, err := t.item(record)
		if err != nil {
			return err
		}
		if t.Items = append(t.Items, item); len(t.Items) == o.Limit {
			break
		}
	}
	if len(t.Items) == 0 {
		return fmt.Errorf("%s has no rows", strings.Join(from.rows, ", "))
	}
	shots, err := t.draw(from.examples, o.Seed)
	if err != nil {
		return err
	}
	// The last shot drawn is a spare. It stands in for the one that a row would find its own answer in.
	leads := make([]string, t.Shots+1)
	for i := range t.Items {
		item := &t.Items[i]
		without := slices.IndexFunc(shots, func(shot Item) bool { return shot.Prompt == item.Prompt })
		if without < 0 {
			without = t.Shots
		} else if len(shots) == t.Shots {
			return tooFew(from.examples, len(shots)-1, t.Shots)
		}
		if leads[without] == "" {
			leads[without] = from.preamble + t.lead(shots, without)
		}
		item.Lead = leads[without]
	}
	return nil
}

func readAll(paths []string) iter.Seq2[records.Record, error] {
	return func(yield func(records.Record, error) bool) {
		for _, path := range paths {
			for record, err := range records.ReadFile(path) {
				if !yield(record, err) {
					return
				}
			}
		}
	}
}

// draw picks the shots and a spare, all with different prompts. Each row draws a ticket and
// the lowest win, so that one pass does it, in little memory.
func (d *Definition) draw(paths []string, seed int64) ([]Item, error) {
	if d.Shots == 0 {
		return nil, nil
	}
	var shots []Item
	var tickets []uint64
	random := rand.NewPCG(uint64(seed), 0)
	for record, err := range readAll(paths) {
		if err != nil {
			return nil, err
		}
		ticket := random.Uint64()
		at := sort.Search(len(tickets), func(i int) bool { return tickets[i] > ticket })
		if at > d.Shots {
			continue
		}
		shot, err := d.item(record)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(shots, func(other Item) bool { return other.Prompt == shot.Prompt }) {
			kept := min(len(shots), d.Shots) + 1
			shots, tickets = slices.Insert(shots, at, shot)[:kept], slices.Insert(tickets, at, ticket)[:kept]
		}
	}
	if len(shots) < d.Shots {
		return nil, tooFew(paths, len(shots), d.Shots)
	}
	return shots, nil
}

func tooFew(paths []string, have, want int) error {
	return fmt.Errorf("%s has %d rows to show beside the one under test, and %d shots are wanted: add rows", strings.Join(paths, ", "), have, want)
}

func (d *Definition) lead(shots []Item, without int) string {
	var lead strings.Builder
	lead.WriteString(d.Instruction)
	for i, shot := range shots {
		if i != without {
			lead.WriteString(shot.Prompt + d.Delimiter + shot.Answers[0] + d.Separator)
		}
	}
	return lead.String()
}

// Spec sums up what the task asks and what counts as right.
func (t *Task) Spec() results.Spec {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %v\n", t.Kind, t.Delimiter, t.Stop, []any{t.MaxTokens, t.ScoreProbability, t.KeepArticles, t.Detokenize})
	for _, item := range t.Items {
		fmt.Fprintf(sum, "%d %s%s %q %v %q\n", len(item.Lead)+len(item.Prompt), item.Lead, item.Prompt, item.Choices, item.Right, item.Answers)
	}
	return results.Spec{
		Name: t.Name, Category: t.Category, Metric: t.Metric(), N: len(t.Items), Shots: t.Shots,
		Rows: hex.EncodeToString(sum.Sum(nil)[:16]),
	}
}
