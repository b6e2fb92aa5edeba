package main

import (
	"bufio"
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"unicode"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/data"
	"github.com/ndlora/ndl/data/tokenizer"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/spf13/cobra"
)

func tokenizeCommand() *cobra.Command {
	var (
		source  cli.Model
		options data.Options
		show    bool
	)
	cmd := &cobra.Command{
		Use:   "tokenize --model MODEL DATA...",
		Short: "Print each document's tokens, as training sees them",
		Long: `Print one {"input_ids": [...]} line for each document, as training sees it before it is cut into
rows. A chat also gets "labels", with -100 where no loss is taken. The output can be trained on.

DATA is a file, a folder, a glob, a hub data set or pile, as for ndl-coord up --data.`,
		Example: `  ndl tokenize --model HuggingFaceTB/SmolLM2-135M-Instruct notes.txt
  ndl tokenize --model HuggingFaceTB/SmolLM2-135M-Instruct --show chats.jsonl`,
		RunE: func(cmd *cobra.Command, args []string) error {
			var err error
			options.Sources = args
			if options.Model, err = source.WithoutWeights(cmd.Context()); err != nil {
				return err
			}
			if config, err := model.ReadConfig(filepath.Join(options.Model, "config.json")); err == nil { // a tokenizer alone will do
				options.Vocab = config.Vocab
			}
			out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
			var printer documentPrinter = &idPrinter{out: out}
			if show {
				t, err := tokenizer.Load(options.Model)
				if err != nil {
					return err
				}
				printer = &textPrinter{out: out, decoder: t.NewDecoder()}
			}
			note, err := printDocuments(cmd, options, printer, out)
			if note != "" {
				fmt.Fprintln(cmd.ErrOrStderr(), note)
			}
			return err
		},
	}
	source.Flags(cmd.Flags())
	cmd.Flags().StringVar(&options.TextField, "text-field", "", "the `field` that holds a document (default: text, input_ids or a chat's fields)")
	cmd.Flags().BoolVar(&show, "show", false, "print text in place of ids, with what is trained on between ⟦ and ⟧")
	return cmd
}

// A documentPrinter takes a token at a time, because a document may be larger than memory.
type documentPrinter interface {
	token(packed.Token)
	end()
}

func printDocuments(cmd *cobra.Command, options data.Options, printer documentPrinter, out *bufio.Writer) (note string, err error) {
	started := false
	note, err = data.Tokenize(cmd.Context(), options, func(tokens []packed.Token) error {
		for _, t := range tokens {
			if t&packed.Opens != 0 && started {
				printer.end()
			}
			printer.token(t)
			started = true
		}
		return out.Flush()
	})
	if started {
		printer.end()
	}
	return note, cmp.Or(err, out.Flush())
}

type idPrinter struct {
	out  *bufio.Writer
	chat []packed.Token // kept for its labels
}

func (p *idPrinter) token(t packed.Token) {
	separator := ", "
	if t&packed.Opens != 0 {
		separator = `{"input_ids": [`
	}
	p.number(separator, t.ID())
	if t&packed.Given != 0 || len(p.chat) > 0 { // a chat's first token is given
		p.chat = append(p.chat, t)
	}
}

func (p *idPrinter) end() {
	separator := `], "labels": [`
	for _, t := range p.chat {
		label := int32(data.IgnoredLabel)
		if t.Target() {
			label = t.ID()
		}
		p.number(separator, label)
		separator = ", "
	}
	p.chat = p.chat[:0]
	p.out.WriteString("]}\n")
}

func (p *idPrinter) number(separator string, n int32) {
	p.out.Write(strconv.AppendInt(append(p.out.AvailableBuffer(), separator...), int64(n), 10))
}

type textPrinter struct {
	out     *bufio.Writer
	decoder *tokenizer.Decoder
	within  bool // whether ⟦ is open
}

func (p *textPrinter) token(t packed.Token) {
	p.mark(t.Target())
	p.text(p.decoder.Next(t.ID()))
}

func (p *textPrinter) end() {
	p.text(p.decoder.Flush())
	p.mark(false)
	p.out.WriteString("\n\n")
}

func (p *textPrinter) mark(target bool) {
	if target && !p.within {
		p.out.WriteString("⟦")
	} else if !target && p.within {
		p.out.WriteString("⟧")
	}
	p.within = target
}

// text escapes what would steer a terminal or pass for a mark.
func (p *textPrinter) text(s string) {
	for _, r := range s {
		if unicode.IsControl(r) && r != '\n' && r != '\t' || r == '⟦' || r == '⟧' {
			fmt.Fprintf(p.out, `\u%04x`, r)
		} else {
			p.out.WriteRune(r)
		}
	}
}
