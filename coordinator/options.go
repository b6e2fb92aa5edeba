package coordinator

import (
	"context"
	"fmt"
	"net/http"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

// Corpus gives the rows of a run. They count on across passes over the data.
type Corpus interface {
	Len() int
	Rows(first, n int) ([]packed.Row, error)
	Fingerprint() string
}

// Options describe a run.
type Options struct {
	Model       *model.Pretrained
	ModelDir    string // absolute
	Base        model.Base
	Settings    model.Settings // the run's length may still be open
	InitAdapter string
	// Data opens the training data and, if there is any, the held-out data.
	// Workers join and load the model meanwhile.
	Data func(context.Context) (train, heldOut Corpus, err error)
	Out  string

	Workers         int // how many to wait for at the first start
	StreamGroups    int // the size of a team, or 0 for the planner's choice
	CheckpointEvery int // steps, or 0 for every 30 s
	EvalEvery       int // steps between evaluations of held-out data

	Listen    cluster.Address
	Advertise string
	Keys      *cluster.Keys
	Build     string // workers of another build are refused, unless either is unknown

	// Page serves every path of the third port but the probes. It may be nil.
	Page http.Handler
	// Watcher follows the run. It may be nil.
	Watcher Watcher
}

// Watcher is called from the coordinator's loop, so it must be quick. It may call Status.
type Watcher interface {
	// Noted gives one line about something that happened.
	Noted(Event)
	// Seated says that a generation is about to train with the layout in the status.
	Seated(Status)
	// Recorded gives a result once it is written. After a return to a checkpoint, steps come again.
	Recorded(Record)
	// Rewound says that the results now end at a step: once at the start, and at each return to a checkpoint.
	Rewound(step int)
}

// Quiet is a Watcher that does nothing, to be embedded in one that needs only some of the calls.
type Quiet struct{}

func (Quiet) Noted(Event)     {}
func (Quiet) Seated(Status)   {}
func (Quiet) Recorded(Record) {}
func (Quiet) Rewound(int)     {}

func (o Options) check() error {
	switch s := o.Settings; {
	case o.Workers < 1:
		return fmt.Errorf("--workers is %d: wait for 1 or more", o.Workers)
	case o.CheckpointEvery < 0:
		return fmt.Errorf("--checkpoint-every is %d: give a number of steps, or leave it out to save every %v", o.CheckpointEvery, checkpointInterval)
	case o.EvalEvery < 1:
		return fmt.Errorf("--eval-every is %d: give 1 step or more", o.EvalEvery)
	case s.Batch > cluster.MaxBatchTokens/s.SeqLen:
		return fmt.Errorf("a step of %d rows of %d tokens is over the limit of %d tokens: lower batch or seq_len", s.Batch, s.SeqLen, cluster.MaxBatchTokens)
	}
	return shard.CheckGroups(o.Settings, o.StreamGroups)
}
