package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/model"
	"github.com/spf13/pflag"
)

// Model is the --model and --adapter of a command that runs a model.
type Model struct {
	Name     string
	Adapters []string
}

// Flags adds the two flags.
func (m *Model) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&m.Name, "model", "", "a model's folder or hub `name` (default the adapter's base model)")
	flags.StringArrayVar(&m.Adapters, "adapter", nil, "the `folder` of an adapter, or of the run that made it")
}

// Opened is a checked base model, and the adapters that were named for it.
type Opened struct {
	*model.Pretrained
	Name, Dir string
	Adapters  []*model.Adapter
}

// cards reads what each adapter says of itself, and names the base model.
func (m *Model) cards() (name string, cards []*model.Saved, err error) {
	name = m.Name
	for _, dir := range m.Adapters {
		saved, err := model.OpenAdapter(dir)
		if err != nil {
			return "", nil, err
		}
		name, cards = cmp.Or(name, saved.Name), append(cards, saved)
	}
	if name == "" {
		return "", nil, errors.New("no model is named: pass --model or --adapter")
	}
	return name, cards, nil
}

// WithoutWeights gives a folder with the base model's configuration and tokenizer, and fetches no more.
func (m *Model) WithoutWeights(ctx context.Context) (string, error) {
	name, _, err := m.cards()
	if err != nil {
		return "", err
	}
	return hub.Tokenizer(ctx, name, Progress())
}

// Open fetches the base model if need be, and reads every adapter. Close the result.
func (m *Model) Open(ctx context.Context) (*Opened, error) {
	name, cards, err := m.cards()
	if err != nil {
		return nil, err
	}
	o := &Opened{Name: name}
	if o.Dir, err = hub.Model(ctx, o.Name, Progress()); err != nil {
		if m.Name == "" {
			err = fmt.Errorf("the adapter's base model: %w; if it has moved, name it with --model", err)
		}
		if name, _, _ := strings.Cut(o.Name, "@"); !hub.IsName(name) { // the hub may answer another time
			err = usageError{err}
		}
		return nil, err
	}
	if o.Pretrained, err = model.Open(o.Dir); err != nil {
		if _, noAdapter := model.OpenAdapter(o.Dir); noAdapter == nil {
			err = fmt.Errorf("%s holds an adapter, not a model: pass it as --adapter", o.Name)
		}
		return nil, usageError{err}
	}
	for _, saved := range cards {
		adapter, err := saved.Load(o.Pretrained)
		if err != nil {
			o.Close()
			return nil, err
		}
		o.Adapters = append(o.Adapters, adapter)
	}
	return o, nil
}

// OpenOne is Open for a command that takes one adapter at most. Without one, it is nil.
func (m *Model) OpenOne(ctx context.Context) (*Opened, *model.Adapter, error) {
	if len(m.Adapters) > 1 {
		return nil, nil, fmt.Errorf("--adapter is given %d times: this command takes one", len(m.Adapters))
	}
	o, err := m.Open(ctx)
	if err != nil || len(o.Adapters) == 0 {
		return o, nil, err
	}
	return o, o.Adapters[0], nil
}
