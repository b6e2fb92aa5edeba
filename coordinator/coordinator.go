package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/shard"
)

const (
	// tickInterval bounds the time that it takes to notice a closed connection.
	tickInterval = 25 * time.Millisecond
	// farewellTime is how long workers get to hear that the run has ended.
	farewellTime = 2 * time.Second
)

// Coordinator is one run, with its ports open and its folder locked.
type Coordinator struct {
	options Options
	folder  *folder
	server  *cluster.Server
	http    *http.Server
	welcome cluster.Welcome
	files   map[string]*os.File // the model's, for workers that lack them
	offer   atomic.Pointer[checkpoint]

	// Only the loop changes these, and it holds mu to do so. Status reads them.
	mu      sync.Mutex
	machine *machine
	events  []Event

	data           // zero until it has been opened
	batch    batch // in hand
	ahead    batch // of the next step
	tally    tally
	inbox    chan any // from the background
	saves    sync.WaitGroup
	saver    string // the worker that a checkpoint is being fetched from
	stopSave context.CancelFunc
	farewell cluster.Dismissal
	warnings rate.Sometimes
}

// Start checks the options, locks the folder and opens the ports. The caller must then call Run.
func Start(o Options) (*Coordinator, error) {
	if err := o.check(); err != nil {
		return nil, cluster.Permanent(err)
	}
	if o.Watcher == nil {
		o.Watcher = Quiet{}
	}
	c := &Coordinator{
		options: o, files: map[string]*os.File{}, inbox: make(chan any, 2), stopSave: func() {},
		warnings: rate.Sometimes{First: 5, Interval: 10 * time.Second},
	}
	c.machine = newMachine(rules{
		epoch: rand.Text()[:12], gate: o.Workers, streamGroups: o.StreamGroups,
		checkpointEvery: o.CheckpointEvery, evalEvery: o.EvalEvery, plan: c.plan,
	})
	if err := c.open(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *Coordinator) plan(members []shard.Member, streamGroups int) (shard.Layout, error) {
	return shard.Plan(c.options.Model.Config, c.options.Settings, members, streamGroups)
}

func (c *Coordinator) open() (err error) {
	o := c.options
	if c.folder, err = openFolder(o.Out); err != nil {
		return err
	}
	if err := c.folder.precheck(o.Base, o.Settings); err != nil {
		return err
	}
	c.machine.fresh = c.folder.metrics.last() == 0
	if c.server, err = cluster.Listen(o.Listen, o.Advertise, o.Keys); err != nil {
		return err
	}
	c.welcome = cluster.Welcome{
		Run: c.folder.card.ID, Precision: o.Settings.Type(), Loopback: c.server.Loopback,
		Model: cluster.Model{Fingerprint: o.Base.Fingerprint, Dir: o.ModelDir},
	}
	for _, name := range o.Model.Files() {
		file, err := os.Open(filepath.Join(o.ModelDir, name))
		if err != nil {
			return err
		}
		c.files[name] = file
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		c.welcome.Model.Files = append(c.welcome.Model.Files, cluster.File{Name: name, Size: size})
	}
	c.http = &http.Server{Handler: c.handler(), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10}
	go c.http.Serve(c.server.HTTP)
	return errors.Join(c.server.Serve(cluster.Coordinator, c.find), c.server.ServeStatus(func() any { return c.Status() }))
}

// find gives what workers may fetch.
func (c *Coordinator) find(name string) io.ReaderAt {
	if offer := c.offer.Load(); name == cluster.StateFile && offer != nil {
		return offer
	}
	if file := c.files[name]; file != nil {
		return file
	}
	return nil
}

// Address is where workers find the coordinator.
func (c *Coordinator) Address() cluster.Address { return c.server.Address }

// Run trains, and returns nil only once the adapter is written. When ctx ends it saves the
// run and leaves the workers waiting for its return. It releases all that Start took.
func (c *Coordinator) Run(ctx context.Context) error {
	defer c.close()
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	go func() { c.inbox <- openData(background, c.options, c.machine.fresh) }()

	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	interrupt, last := ctx.Done(), time.Now()
	for {
		var events []any
		select {
		case a := <-c.server.Receive():
			events = c.hear(a)
		case e := <-c.inbox:
			if opened, ok := e.(opened); ok {
				e = c.prepare(opened)
			}
			events = append(events, e)
		case <-ticker.C:
			c.sendAhead()
			events, last = append(c.departures(), ticked{time.Since(last)}), time.Now()
		case <-interrupt:
			events, interrupt = append(events, stopped{context.Cause(ctx)}), nil
		}
		if end := c.process(background, events); end != nil {
			c.linger()
			return end.err
		}
	}
}

// process runs events through the machine, each with the events that its actions give rise to.
func (c *Coordinator) process(ctx context.Context, events []any) *exit {
	for _, event := range events {
		if end, ok := event.(exit); ok {
			return &end
		}
		c.mu.Lock()
		actions := c.machine.handle(event)
		c.mu.Unlock()
		var answers []any
		for _, action := range actions {
			answer, err := c.perform(ctx, action)
			if err != nil {
				answer = stopped{err}
			}
			if answer != nil {
				answers = append(answers, answer)
			}
		}
		if end := c.process(ctx, answers); end != nil {
			return end
		}
	}
	return nil
}

// hear turns what came over the network into events.
func (c *Coordinator) hear(a cluster.Arrival) []any {
	switch {
	case a.Report != nil:
		return []any{*a.Report}
	case a.Rumour != nil:
		return []any{*a.Rumour}
	case a.Hello == nil:
		c.warnings.Do(func() { c.note(a.Warning) })
		return nil
	}
	if err := c.admit(a.Hello); err != nil {
		c.warnings.Do(func() { c.note(fmt.Sprintf("refused worker %s: %v", a.Hello.Name, err)) })
		c.server.Answer(a.Hello, cluster.Welcome{Dismissal: &cluster.Dismissal{Then: cluster.Abandon, Reason: "refused: " + err.Error()}})
		return nil
	}
	c.server.Answer(a.Hello, c.welcome)
	return []any{joined{a.Hello}}
}

// admit says why a worker may not join, if it may not.
func (c *Coordinator) admit(h *cluster.Hello) error {
	o, offered := c.options, h.Devices[0]
	if known := func(build string) bool { return build != "" && build != "(devel)" }; known(h.Build) && known(o.Build) && h.Build != o.Build {
		return fmt.Errorf("the worker is build %s and the coordinator %s: install the same ndl on both", h.Build, o.Build)
	}
	if h.Model != "" && h.Model != o.Base.Fingerprint {
		return fmt.Errorf("the worker's model (%s) is not the run's, %s (%s): leave out --model, and it comes from the coordinator",
			h.Model, o.Base.Name, o.Base.Fingerprint)
	}
	for _, w := range c.machine.workers {
		if w.Worker == h.Worker {
			return errors.New("its id is taken")
		}
		if backend := w.Devices[0].Backend; backend != offered.Backend {
			return fmt.Errorf("the worker's back end is %s and the run's is %s: start all workers with --gpus, or all with --cpu", offered.Backend, backend)
		}
	}
	for _, d := range h.Devices {
		// The least that any seat takes is one stream's.
		if _, err := c.plan(slices.Repeat([]shard.Member{lent(h, d, 1)}, o.Settings.Streams), o.StreamGroups); err != nil {
			return fmt.Errorf("%s: %w", d.Name, err)
		}
	}
	return nil
}

// departures are the workers whose connections have closed.
func (c *Coordinator) departures() (events []any) {
	for _, w := range c.machine.workers {
		if !c.server.Connected(w.Worker) {
			events = append(events, gone{w.Worker})
		}
	}
	return events
}

// linger keeps the server up until the workers have heard their dismissal and hung up.
func (c *Coordinator) linger() {
	deadline := time.After(farewellTime)
	for len(c.departures()) < len(c.machine.workers) {
		select {
		case a := <-c.server.Receive():
			if a.Hello != nil {
				c.server.Answer(a.Hello, cluster.Welcome{Dismissal: &c.farewell})
			}
		case <-time.After(time.Millisecond):
		case <-deadline:
			return
		}
	}
}

func (c *Coordinator) close() {
	c.stopSave()
	c.saves.Wait()
	if c.http != nil {
		c.http.Close()
	}
	if c.server != nil {
		c.server.Close()
	}
	c.offer.Load().close()
	for _, file := range c.files {
		file.Close()
	}
	if c.folder != nil {
		c.folder.close()
	}
}

func (c *Coordinator) stateSize() int {
	return model.FlatSize(c.options.Model.Config, c.options.Settings)
}
