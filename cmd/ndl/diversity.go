package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ndlora/ndl/data"
	"github.com/ndlora/ndl/eval"
	"github.com/ndlora/ndl/eval/report"
	"github.com/spf13/cobra"
)

// diversityRows is how many rows of --data are read without a --limit.
const diversityRows = 64

func diversityCommand() *cobra.Command {
	var v evaluation
	var text data.Options
	cmd := &cobra.Command{
		Use:   "diversity",
		Short: "Measure how alike an adapter's streams are, on text or on tasks",
		Long: fmt.Sprintf(`Measure the index D of an adapter's streams, and of each pair of them: 0 is orthogonal and 1 is
collapsed. It is taken on tasks, or on --data, which is cut into rows as training cuts it; --limit
then counts those rows, and is %d unless you say otherwise.`, diversityRows),
		Example: `  ndl diversity --adapter runs/first --data held-out.jsonl
  ndl diversity --adapter runs/first --tasks memo_trap,nq --limit 200`,
		RunE: func(cmd *cobra.Command, _ []string) error { return v.diversity(cmd, text) },
	}
	v.flags(cmd)
	cmd.Flags().StringArrayVar(&text.Sources, "data", nil, "text to measure on: a file, folder, glob or hub data set")
	cmd.Flags().StringVar(&text.TextField, "text-field", "", "the `field` of --data that holds the text")
	cmd.Flags().IntVar(&text.SeqLen, "seq-len", 0, "tokens in a row of --data (default --max-length, or as in training)")
	cmd.Flags().BoolVar(&text.DropLongChats, "drop-long-chats", false, "leave out the chats of --data that do not fit a row")
	return cmd
}

func (v *evaluation) diversity(cmd *cobra.Command, text data.Options) error {
	if (v.tasks == nil) == (text.Sources == nil) {
		return errors.New("say what to measure on: pass either --data or --tasks")
	}
	tasks, err := v.open(cmd.Context(), true)
	if err != nil {
		return err
	}
	defer v.close()
	if text.Sources != nil {
		d, err := v.textDiversity(cmd.Context(), text)
		if err != nil {
			return err
		}
		return printAnalysis(cmd, d, diversityTable("The text", d))
	}
	found, err := v.TaskDiversity(cmd.Context(), tasks)
	if err != nil {
		return err
	}
	byName, tables := map[string]eval.Diversity{}, make([]report.Table, len(found))
	for i, t := range tasks {
		byName[t.Name], tables[i] = found[i], diversityTable(t.Name, found[i])
	}
	return printAnalysis(cmd, map[string]any{"tasks": byName}, tables...)
}

func (v *evaluation) textDiversity(ctx context.Context, text data.Options) (eval.Diversity, error) {
	text.Model, text.Vocab, text.Progress = v.opened.Dir, v.Base.Config.Vocab, v.Progress
	text.SeqLen, text.Rows = cmp.Or(text.SeqLen, v.maxLength, v.Adapter.Settings.SeqLen), cmp.Or(v.rows.Limit, diversityRows)
	corpus, err := data.Open(ctx, text)
	if err != nil {
		return eval.Diversity{}, err
	}
	defer corpus.Close()
	text.Rows = min(text.Rows, corpus.Len())
	fmt.Fprintln(os.Stderr, "data:", corpus.Summary(text.Rows))
	rows, err := corpus.Rows(0, text.Rows)
	if err != nil {
		return eval.Diversity{}, err
	}
	v.MaxLength = text.SeqLen
	return v.TextDiversity(ctx, rows)
}

func diversityTable(name string, d eval.Diversity) report.Table {
	t := report.Table{Title: fmt.Sprintf("%s: D is %.3f over %d tokens", name, d.D, d.Tokens), Header: []string{"Stream"}}
	for i, pairs := range d.Pairs {
		row := cells(i)
		for _, pair := range pairs {
			row = append(row, report.Cell{Text: fmt.Sprintf("%.3f", pair)})
		}
		t.Header, t.Rows = append(t.Header, fmt.Sprint(i)), append(t.Rows, row)
	}
	return t
}
