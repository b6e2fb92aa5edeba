package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/hardware"
	"github.com/ndlora/ndl/data/chat"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/serve"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// runner is what generate and serve share: a model on one device.
type runner struct {
	source    cli.Model
	hardware  hardware.Choice
	precision cli.Precision
	window    int
}

func (r *runner) flags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	r.source.Flags(flags)
	r.hardware.Flags(flags)
	r.precision.Flags(flags)
	flags.IntVar(&r.window, "max-length", 0, "the most tokens of a prompt and its reply (default the model's limit, or what fits)")
}

func (r *runner) pick() (device.Offer, error) {
	offers, err := r.hardware.Pick()
	if err != nil {
		return device.Offer{}, err
	}
	if len(offers) > 1 {
		fmt.Fprintf(os.Stderr, "This command uses one GPU, and takes GPU %d.\n", offers[0].Index)
	}
	return offers[0], nil
}

// start takes infer.Options.Held.
func (r *runner) start(offer device.Offer, base *cli.Opened, adapters []*model.Adapter, held int) (*infer.Engine, error) {
	engine, err := infer.Start(offer, base.Pretrained, adapters, infer.Options{Precision: r.precision.Type(), Window: r.window, Held: held})
	if errors.Is(err, infer.ErrNoRoom) {
		err = fmt.Errorf("%w (--max-length sets the window)", err)
	}
	return engine, err
}

type generation struct {
	runner
	job                      serve.Job
	system                   string
	chat, disagreement, json bool

	generator *serve.Generator
	out, log  io.Writer
}

func generateCommand() *cobra.Command {
	g := generation{job: serve.Job{Sampling: serve.DefaultSampling()}}
	cmd := &cobra.Command{
		Use:   "generate [PROMPT]",
		Short: "Continue a prompt, or hold a conversation",
		Long: `Print the continuation of a prompt as it is made. Without PROMPT, standard input is the prompt.
With --chat, PROMPT and then each line of standard input is a message, until the input ends.`,
		Example: `  ndl generate --adapter runs/first --max-tokens 40 "The rays of light"
  ndl generate --adapter runs/first --disagreement "The capital of Peru is"
  ndl generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat --temperature 0.7`,
		RunE: g.run,
	}
	flags, s := cmd.Flags(), &g.job.Sampling
	g.flags(flags)
	flags.IntVar(&g.job.MaxTokens, "max-tokens", 256, "the most tokens of a reply")
	flags.Float64Var(&s.Temperature, "temperature", 0, "from 0, which takes the likeliest token, to 2")
	flags.IntVar(&s.TopK, "top-k", 0, "sample from so many of the likeliest tokens (default all)")
	flags.Float64Var(&s.TopP, "top-p", s.TopP, "sample from the likeliest tokens that have this share of the probability")
	flags.Float64Var(&s.RepetitionPenalty, "repetition-penalty", s.RepetitionPenalty, "above 1, makes the tokens seen so far less likely")
	flags.Int64Var(&s.Seed, "seed", s.Seed, "makes sampling repeatable")
	flags.Lookup("seed").DefValue = "random"
	flags.StringArrayVar(&g.job.Stop, "stop", nil, "end before this `text`; may be repeated")
	flags.BoolVar(&g.chat, "chat", false, "hold a conversation, in the model's chat template")
	flags.StringVar(&g.system, "system", "", "with --chat, the system `message`")
	flags.BoolVar(&g.disagreement, "disagreement", false, "print a line a token, with its probability and how much the streams disagree")
	flags.BoolVar(&g.json, "json", false, "print a line of JSON a token")
	return cmd
}

func (g *generation) run(cmd *cobra.Command, args []string) error {
	offer, err := g.pick()
	switch {
	case err != nil:
		return err
	case g.job.MaxTokens < 1:
		return fmt.Errorf("--max-tokens is %d: use 1 or more", g.job.MaxTokens)
	case g.system != "" && !g.chat:
		return errors.New("--system is for a conversation: add --chat")
	case len(args) == 0 && !g.chat && terminal(cmd.InOrStdin()):
		return errors.New(`there is no prompt: give one, as in ndl generate "The rays of light", or pass --chat`)
	}
	ctx, prompt := cmd.Context(), strings.Join(args, " ")
	base, adapter, err := g.source.OpenOne(ctx)
	if err != nil {
		return err
	}
	defer base.Close()
	if g.disagreement && model.SettingsOf(adapter).Streams == 1 {
		return errors.New("one stream cannot disagree: pass an --adapter with several, or leave --disagreement out")
	}
	language, err := serve.ReadLanguage(base.Dir)
	if err != nil {
		return err
	}
	var ids []int32
	held := 0
	if !g.chat {
		if len(args) == 0 {
			if prompt, err = readPrompt(cmd.InOrStdin()); err != nil {
				return err
			}
		}
		ids = language.Encode(prompt, false)
		held = len(ids) + min(g.job.MaxTokens, base.Config.MaxPositions)
	}
	engine, err := g.start(offer, base, []*model.Adapter{adapter}, held)
	if err != nil {
		return err
	}
	defer engine.Close()
	g.job.Fit = !cmd.Flags().Changed("max-tokens")
	g.generator, g.out, g.log = serve.NewGenerator(engine, language), cmd.OutOrStdout(), cmd.ErrOrStderr()
	if g.chat {
		return g.converse(ctx, prompt, cmd.InOrStdin())
	}
	_, err = g.reply(ctx, ids)
	return err
}

func terminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// decoded reads text as Windows saves it too: after a byte order mark, or in UTF-16.
func decoded(in io.Reader) io.Reader {
	return transform.NewReader(in, encoding.BOMOverride(encoding.UTF8.NewDecoder()))
}

// readPrompt drops the line end that echo and editors put last.
func readPrompt(in io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(decoded(in), serve.MaxBody+1))
	if len(text) > serve.MaxBody {
		return "", fmt.Errorf("the prompt is over %d MiB: shorten it", serve.MaxBody>>20)
	}
	return strings.TrimSuffix(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n"), err
}

func (g *generation) converse(ctx context.Context, said string, in io.Reader) error {
	if err := g.generator.CanChat(); err != nil {
		return err
	}
	var messages []chat.Message
	if g.system != "" {
		messages = append(messages, chat.Message{Role: "system", Content: g.system})
	}
	lines := bufio.NewScanner(decoded(in))
	lines.Buffer(nil, serve.MaxBody)
	for {
		if strings.TrimSpace(said) != "" {
			messages = append(messages, chat.Message{Role: "user", Content: said})
			ids, err := g.generator.EncodeChat(chat.Of(messages...))
			if err != nil {
				return err
			}
			answer, err := g.reply(ctx, ids)
			if err != nil {
				return err
			}
			messages = append(messages, chat.Message{Role: "assistant", Content: answer})
		}
		if terminal(in) {
			fmt.Fprint(g.log, "> ")
		}
		scanned := make(chan bool, 1) // a read cannot be interrupted, but Ctrl-C must end the wait
		go func() { scanned <- lines.Scan() }()
		select {
		case <-ctx.Done():
			return nil
		case more := <-scanned:
			if !more {
				return lines.Err()
			}
			said = lines.Text()
		}
	}
}

// reply prints a prompt's continuation as it comes, and returns it.
func (g *generation) reply(ctx context.Context, prompt []int32) (string, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	job := g.job
	job.Prompt = prompt
	if err := g.generator.Check(job); err != nil {
		return "", err
	}
	if g.disagreement && !g.json {
		fmt.Fprintln(g.out, "probability  disagreement  token")
	}
	var text strings.Builder
	_, err := g.generator.Generate(ctx, job, func(t serve.Token) {
		text.WriteString(t.Text)
		if err := g.print(t); err != nil {
			fail(err)
		}
	})
	if err != nil && terminal(g.out) {
		fmt.Fprintln(g.out) // the error gets a line of its own
	}
	return text.String(), cmp.Or(err, context.Cause(ctx))
}

func (g *generation) print(t serve.Token) (err error) {
	switch {
	case g.json:
		return cli.JSON(g.out, struct {
			ID           int32   `json:"id"`
			Text         string  `json:"text"`
			LogProb      float32 `json:"logprob"`
			Disagreement float32 `json:"disagreement"`
			Finish       string  `json:"finish_reason,omitempty"`
		}{t.ID, t.Text, t.LogProb, t.Disagreement, t.Finish})
	case g.disagreement:
		_, err = fmt.Fprintf(g.out, "%11.3f  %12.4f  %s\n", math.Exp(float64(t.LogProb)), t.Disagreement, strconv.Quote(t.Bytes))
		return err
	}
	if terminal(g.out) {
		t.Text = strings.Map(harmless, t.Text)
	}
	if t.Finish != "" {
		t.Text += "\n"
	}
	_, err = io.WriteString(g.out, t.Text)
	return err
}

// harmless keeps a model's text from steering the terminal.
func harmless(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}
