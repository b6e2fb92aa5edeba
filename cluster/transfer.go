package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

const (
	// Coordinator is the name under which the coordinator serves files and gossips.
	Coordinator = "coordinator"
	// StateFile is the name under which either side serves the training state.
	StateFile = "\x00state"

	pieceBytes    = 256 << 10
	piecesAtATime = 8
	// collectBytes is how much is fetched between collections. Each piece comes in new memory,
	// and left alone the collector would let them pile up to the size of the state itself.
	collectBytes = 128 * pieceBytes
)

// ReleaseCopies gives the memory of spent copies of the state back, in the background. They
// dwarf the rest of the heap, and steps allocate too little for the collector ever to run.
func ReleaseCopies() {
	if releases.Add(1) == 1 {
		go func() {
			// Calls that come during one collection share the next.
			for n := int64(1); n > 0; n = releases.Add(-n) {
				debug.FreeOSMemory()
			}
		}()
	}
}

var releases atomic.Int64

// File names something that can be fetched.
type File struct {
	Name string
	Size int64
}

// piece asks for the bytes of a file from an offset.
type piece struct {
	Name   string
	Offset int64
}

// Serve lets others fetch from owner whatever find returns for a name, which is nil for
// anything not on offer. A name is only ever a key, and never a path.
func (c *Conn) Serve(owner string, find func(name string) io.ReaderAt) error {
	buffer := make([]byte, pieceBytes)
	_, err := c.nc.Subscribe(fileSubject+owner, func(m *nats.Msg) {
		var want piece
		n := 0
		if decode(m.Data, &want) == nil {
			if file := find(want.Name); file != nil {
				n, _ = file.ReadAt(buffer, want.Offset) // the asker notices a short piece
			}
		}
		c.moved.Add(uint64(n))
		m.Respond(buffer[:n])
	})
	return err
}

// Fetch copies a file from its owner to w. Only a few pieces are ever under way, so orders
// and reports on the same connections do not queue behind it.
func (c *Conn) Fetch(ctx context.Context, w io.Writer, owner string, file File) error {
	replies, err := c.nc.SubscribeSync(c.nc.NewInbox())
	if err != nil {
		return err
	}
	defer replies.Unsubscribe()
	for asked, got := int64(0), int64(0); got < file.Size; {
		for ; asked < min(file.Size, got+piecesAtATime*pieceBytes); asked += pieceBytes {
			request, err := encode(piece{file.Name, asked})
			if err != nil {
				return err
			}
			if err := c.nc.PublishRequest(fileSubject+owner, replies.Subject, request); err != nil {
				return err
			}
		}
		data, err := nextPiece(ctx, replies, min(pieceBytes, file.Size-got))
		if err != nil {
			return fmt.Errorf("%w at byte %d of %d: %w", ErrTransfer, got, file.Size, err)
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		got += int64(len(data))
		c.moved.Add(uint64(len(data)))
		if got%collectBytes == 0 {
			runtime.GC()
		}
	}
	return nil
}

// ErrTransfer marks a Fetch that failed on the network or at the owner, and not in its writer.
var ErrTransfer = errors.New("the transfer broke off")

func nextPiece(ctx context.Context, replies *nats.Subscription, size int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	m, err := replies.NextMsgWithContext(ctx)
	if err != nil {
		return nil, err
	}
	if int64(len(m.Data)) != size {
		return nil, errors.New("the file has changed or is no longer on offer")
	}
	return m.Data, nil
}
