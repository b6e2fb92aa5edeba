package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"unsafe"

	"github.com/fxamacker/cbor/v2"

	"github.com/ndlora/ndl/packed"
)

// protocol changes with any message. Hello.Protocol and Welcome.Dismissal never change,
// so that any two versions can tell each other apart.
const protocol = 2

const (
	// MaxMessage is the size of the largest message, in bytes.
	MaxMessage = 64 << 20
	// MaxBatchTokens is the most that a step's rows may hold, so that they fit one message.
	MaxBatchTokens = 4 << 20
	// MaxDevices is the most that one worker may offer.
	MaxDevices = 256

	maxHello = 64 << 10
)

const (
	helloSubject  = "hello"
	reportSubject = "report"
	statusSubject = "status"
	orderSubject  = "order."
	fileSubject   = "file."
	meshSubject   = "mesh."
)

// Messages are CBOR, whose decoder refuses more than 32 levels of nesting and 131,072 elements.
func encode(message any) ([]byte, error) { return cbor.Marshal(message) }

func decode(data []byte, message any) error { return cbor.Unmarshal(data, message) }

// workerID keeps a worker's id from being read as a wildcard in a subject.
var workerID = regexp.MustCompile(`^[A-Za-z0-9]{1,64}$`)

func decodeHello(data []byte) (*Hello, error) {
	if len(data) > maxHello {
		return nil, fmt.Errorf("its greeting has %d bytes, and the limit is %d", len(data), maxHello)
	}
	var version struct{ Protocol int }
	if err := decode(data, &version); err != nil || version.Protocol != protocol {
		return nil, fmt.Errorf("the worker speaks protocol %d and the coordinator %d: install the same ndl on both", version.Protocol, protocol)
	}
	var h Hello
	if err := decode(data, &h); err != nil {
		return nil, err
	}
	if !workerID.MatchString(h.Worker) || h.Worker == Coordinator {
		return nil, fmt.Errorf("%.80q is not a worker's id", h.Worker)
	}
	if len(h.Devices) < 1 || len(h.Devices) > MaxDevices {
		return nil, fmt.Errorf("a worker offers from 1 to %d devices, not %d", MaxDevices, len(h.Devices))
	}
	return &h, nil
}

// Rows travel as one string of bytes: each row's length, and then its tokens.
type Rows []packed.Row

// MarshalBinary implements encoding.BinaryMarshaler.
func (rows Rows) MarshalBinary() ([]byte, error) {
	words := make(packed.Row, 0, packed.Inputs(rows)+2*len(rows))
	for _, row := range rows {
		words = append(append(words, packed.Token(len(row))), row...)
	}
	return raw(words), nil
}

// raw views tokens as bytes. Like tensors, they travel little-endian, as every supported machine holds them.
func raw(words packed.Row) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words))
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (rows *Rows) UnmarshalBinary(data []byte) error {
	if len(data)%4 != 0 {
		return errors.New("rows end within a token")
	}
	words := make(packed.Row, len(data)/4)
	copy(raw(words), data)
	for *rows = nil; len(words) > 0; {
		n := int(words[0])
		if n < 2 || n >= len(words) {
			return fmt.Errorf("a row of %d tokens stands where there are %d", n, len(words)-1)
		}
		*rows, words = append(*rows, words[1:1+n:1+n]), words[1+n:]
	}
	return nil
}
