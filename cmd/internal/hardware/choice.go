package hardware

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
)

// Choice is what the user said about hardware. The zero Choice is all of this machine's
// GPUs, or its CPU if it has none.
type Choice struct {
	gpus gpuList
	cpu  bool
}

// Flags adds --gpus and --cpu.
func (c *Choice) Flags(flags *pflag.FlagSet) {
	flags.Var(&c.gpus, "gpus", "the GPUs to use: 0-3, 0,2 or all (default: all, or the CPU on a machine with none)")
	flags.BoolVar(&c.cpu, "cpu", false, "use the CPU, even if there are GPUs")
}

// Pick returns at least one device. In a plain binary it does not return if they are GPUs:
// the twin takes over.
func (c *Choice) Pick() ([]device.Offer, error) {
	asked := c.gpus.text != ""
	if asked && c.cpu {
		return nil, cluster.Permanent(errors.New("--gpus and --cpu exclude each other: pass one of them"))
	}
	if c.cpu || !asked && !HasGPU() {
		return []device.Offer{cpu.Offer()}, nil
	}
	all, err := gpus()
	if err != nil {
		return nil, err
	}
	return c.gpus.among(all)
}

// maxGPU is the highest number that --gpus takes.
const maxGPU = 255

// gpuList is the value of --gpus.
type gpuList struct {
	text    string
	numbers []int // nil for all
}

func (l *gpuList) String() string { return l.text }

func (l *gpuList) Type() string { return "list" }

func (l *gpuList) Set(text string) error {
	*l = gpuList{text: text}
	if strings.EqualFold(strings.TrimSpace(text), "all") {
		return nil
	}
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(strings.TrimSpace(from))
		last, lastErr := strconv.Atoi(strings.TrimSpace(to))
		if firstErr != nil || lastErr != nil || first > last || last > maxGPU {
			return fmt.Errorf("%q is not a GPU from 0 to %d or a rising range of them: write 0-3, 0,2 or all", part, maxGPU)
		}
		for n := first; n <= last; n++ {
			if slices.Contains(l.numbers, n) {
				return fmt.Errorf("GPU %d is named twice: name each once", n)
			}
			l.numbers = append(l.numbers, n)
		}
	}
	return nil
}

// among picks from a machine's GPUs, of which there is at least one.
func (l *gpuList) among(all []device.Offer) ([]device.Offer, error) {
	if l.numbers == nil {
		return all, nil
	}
	var picked []device.Offer
	for _, n := range l.numbers {
		if n >= len(all) {
			return nil, absent(n, len(all))
		}
		picked = append(picked, all[n])
	}
	return picked, nil
}

func absent(n, count int) error {
	have := "only GPU 0"
	if count > 1 {
		have = fmt.Sprintf("GPUs 0-%d", count-1)
	}
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		have += fmt.Sprintf(" (CUDA_VISIBLE_DEVICES=%s numbers them anew)", visible)
	}
	return fmt.Errorf("there is no GPU %d: this machine has %s; change --gpus, or pass --gpus all", n, have)
}
