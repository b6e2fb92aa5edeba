package cluster

import (
	"errors"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

// Hello is a worker's request to join.
type Hello struct {
	Protocol  int    // set by Join
	Build     string // the program's version, if it is known
	Worker    string // letters and digits, new for every connection
	Name      string // what people call the process
	Node      string // the same for all workers of one machine
	Devices   []device.Info
	MaxMemory int64  // the most that each device may use, or 0
	Model     string // the fingerprint of a model that the user gave the worker, or empty

	reply string
}

// Welcome is the answer to a Hello: a Dismissal, or all that a worker needs to load the model.
type Welcome struct {
	Dismissal *Dismissal
	Run       string // identifies the run, through restarts of its coordinator
	Model     Model
	Precision device.Type
	Loopback  bool // every worker is on the coordinator's machine
}

// Model says where a worker finds the frozen model.
type Model struct {
	Fingerprint string
	Dir         string // on the coordinator's machine
	Files       []File // to be fetched from the coordinator where Dir does not serve
}

// Dismissal ends a worker's membership.
type Dismissal struct {
	Then   Fate
	Reason string
}

// Fate is what a dismissed worker does next.
type Fate int

// The fates.
const (
	Fail    Fate = iota // exit with an error
	Rejoin              // keep its state and join again
	Succeed             // exit, as the run is done
	Abandon             // exit with an error that no restart would mend
)

// Permanent marks an error that no restart would mend. Commands exit with 2 on one.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err has that mark.
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

type permanent struct{ error }

func (permanent) Permanent() bool { return true }
func (p permanent) Unwrap() error { return p.error }

// Order is for one device of a worker, which carries out what is set, from top to bottom.
type Order struct {
	Dismissal *Dismissal // for the whole worker

	Device     int // its place in Hello.Devices
	Generation int
	Halt       bool // give up the last generation's work and groups; answered by Halted
	Seat       *Seat
	Apply      bool // the step just computed is committed
	Snapshot   bool // serve the state as StateFile; answered by Offered
	Work       *Work
	Ahead      *Work // the next step's, to be kept until it is ordered
}

// Seat gives a device its place in a generation. It is answered by Done.
type Seat struct {
	Settings model.Settings
	Layout   shard.Layout
	Rank     int
	Start    Mark  // the state that every rank holds once it is seated
	Restore  int64 // if not 0, the size of the coordinator's StateFile, which this rank loads first
	Seed     bool  // the ranks hold different states, so all take the source's
	Source   bool
}

// Mark identifies a training state. Ranks with equal marks hold the same bits, and the zero Mark is no state.
type Mark struct {
	Lineage string // the generation that last seated the rank, unique among all coordinators
	Step    int    // how many steps are applied
}

// Work is a team's share of a batch. It is answered by Done.
type Work struct {
	Step     int
	HeldOut  bool // only measure the loss
	Kept     bool // the rest came as the last Ahead
	FirstRow int  // the place of Rows in the batch
	Targets  int  // of the whole batch
	Rows     Rows
}

// Kind says what a Report is.
type Kind int

// The first four kinds speak for a worker, and the others for one of its devices.
const (
	Beat    Kind = iota // Vitals
	Ready               // the model is on every device
	Leaving             // asks to be dismissed
	Quit                // is exiting, for Reason
	Halted              // holds the state Holds, and does nothing
	Offered             // serves the state Holds, in Size bytes
	Done                // rank 0 adds Metrics
	Spoilt              // the loss or the gradient of the Culprits is not finite
	Failed              // a collective broke off, for Reason
)

// Report is a message from a worker.
type Report struct {
	Kind       Kind
	Worker     string
	Device     int            `cbor:",omitempty"`
	Generation int            `cbor:",omitempty"`
	Vitals     []Vitals       `cbor:",omitempty"`
	Sent       uint64         `cbor:",omitempty"` // see Conn.Sent
	Holds      Mark           `cbor:",omitzero"`
	Size       int64          `cbor:",omitempty"`
	Metrics    *shard.Metrics `cbor:",omitempty"`
	Culprits   []int          `cbor:",omitempty"`
	Reason     string         `cbor:",omitempty"`
}

// Vitals are one device's signs of life.
type Vitals struct {
	Progress uint64   // moves while the device computes or its worker moves data
	Reading  *Reading // of a GPU
}

// Reading is what NVML says of a GPU at one moment.
type Reading struct {
	MemoryUsed  int64   `json:"memory_used"`
	MemoryTotal int64   `json:"memory_total"`
	Utilization int     `json:"utilization"` // percent
	Celsius     int     `json:"celsius"`
	Watts       float64 `json:"watts"`
	Failure     string  `json:"failure,omitempty"` // why the GPU must be drained
}
