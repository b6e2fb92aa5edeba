package cli

import (
	"cmp"
	"strings"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/spf13/pflag"
)

// Precision is the --precision of a command that runs a model and does not train it.
type Precision struct{ value precisionValue }

// Flags adds the flag.
func (p *Precision) Flags(flags *pflag.FlagSet) { flags.Var(&p.value, "precision", "bf16 or fp32") }

// Type is the precision that was asked for, or bf16.
func (p *Precision) Type() device.Type {
	t, _ := model.ParsePrecision(p.value.String()) // Set has seen it
	return t
}

type precisionValue string

func (v *precisionValue) String() string { return cmp.Or(string(*v), "bf16") }
func (v *precisionValue) Type() string   { return "string" }

func (v *precisionValue) Set(text string) error {
	*v = precisionValue(strings.ToLower(text))
	_, err := model.ParsePrecision(string(*v))
	return err
}
