package monitor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ndlora/ndl/coordinator"
	"google.golang.org/protobuf/encoding/protowire"
)

// eventFile is one of TensorBoard's runs: a folder whose last file has an event for each record.
type eventFile struct {
	dir    string
	path   string // empty until there is a file
	failed bool   // the file may end in half an event, so nothing is added until the next mirror
}

// add appends a record's event.
func (f *eventFile) add(r coordinator.Record) (err error) {
	if f.failed {
		return nil
	}
	defer func() { f.failed = err != nil }()
	if f.path == "" {
		return f.begin(scalars(r))
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(scalars(r))
	return errors.Join(err, file.Close())
}

// mirror makes the folder hold exactly these records. Events that are still right are kept,
// for their times and their streams' figures, and those lost in a crash are made anew. They go
// into a new file, since a TensorBoard that is running never reads a file's old part again.
func (f *eventFile) mirror(records []coordinator.Record) (err error) {
	defer func() { f.failed = err != nil }()
	f.path = ""
	old, _ := fs.Glob(os.DirFS(f.dir), "events.out.tfevents.*.ndl.*") // the pattern is valid
	var written map[int][]byte
	if len(old) > 0 {
		content, err := os.ReadFile(filepath.Join(f.dir, slices.Max(old)))
		if err != nil {
			return err
		}
		written = eventsByStep(content)
	}
	var events []byte
	for _, r := range records {
		if event := written[r.Step]; event != nil {
			events = append(events, event...)
		} else {
			events = append(events, scalars(r)...)
		}
	}
	if len(records)+len(old) > 0 {
		err = f.begin(events)
	}
	// The old files stay, empty: TensorBoard's Python reader never gets past one that has gone.
	for i := 0; i < len(old) && err == nil; i++ {
		err = os.Truncate(filepath.Join(f.dir, old[i]), 0)
	}
	return err
}

// begin writes a file whole, under a name that sorts last.
func (f *eventFile) begin(events []byte) error {
	// A session that starts at step 0 makes TensorBoard forget what it has read from earlier files.
	const sessionStart = 1
	head := slices.Concat(
		event(0, field(eventFileVersion, []byte("brain.Event:2"))),
		event(0, field(eventSessionLog, protowire.AppendVarint(tag(sessionStatus, protowire.VarintType), sessionStart))))
	now, draft := time.Now(), filepath.Join(f.dir, ".draft") // TensorBoard reads whatever has "tfevents" in its name
	f.path = filepath.Join(f.dir, fmt.Sprintf("events.out.tfevents.%d.ndl.%09d", now.Unix(), now.Nanosecond()))
	if err := os.MkdirAll(f.dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(draft, append(head, events...), 0o644); err != nil {
		return err
	}
	return os.Rename(draft, f.path)
}

// Field numbers in TensorBoard's event.proto and summary.proto.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7

	sessionStatus, summaryValue, valueTag, valueSimple = 1, 1, 1, 2
)

func tag(number protowire.Number, kind protowire.Type) []byte {
	return protowire.AppendTag(nil, number, kind)
}

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(tag(number, protowire.BytesType), content)
}

func scalars(r coordinator.Record) []byte {
	var summary []byte
	add := func(name string, value float64) {
		simple := protowire.AppendFixed32(tag(valueSimple, protowire.Fixed32Type), math.Float32bits(float32(value)))
		summary = append(summary, field(summaryValue, append(field(valueTag, []byte(name)), simple...))...)
	}
	for _, figure := range figures {
		if value := figure.of(&r); value != 0 {
			add(figure.name, value)
		}
	}
	for stream, weight := range r.Weights {
		add(fmt.Sprintf("weight/%d", stream), weight)
	}
	for pair, similarity := range pairs(len(r.Weights), r.Similarity) {
		add(fmt.Sprintf("similarity/%d-%d", pair[0], pair[1]), similarity)
	}
	return event(r.Step, field(eventSummary, summary))
}

// An event lies in the file as a TFRecord: its length, that length's checksum, its bytes and theirs.
const (
	lengthSize, checksumSize = 8, 4
	stepOffset               = 10 // in an event of ours: past the time and two tags
)

func event(step int, what []byte) []byte {
	data := slices.Concat(
		protowire.AppendFixed64(tag(eventWallTime, protowire.Fixed64Type), math.Float64bits(float64(time.Now().UnixMicro())/1e6)),
		protowire.AppendVarint(tag(eventStep, protowire.VarintType), uint64(step)), what)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(data)))
	return slices.Concat(length, checksum(length), data, checksum(data))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(nil, bits.RotateLeft32(crc32.Checksum(data, castagnoli), -15)+0xa282ead8)
}

// eventsByStep reads a file of ours up to the first event that is damaged or cut off.
func eventsByStep(file []byte) map[int][]byte {
	const head, frame = lengthSize + checksumSize, lengthSize + 2*checksumSize
	events := map[int][]byte{}
	for len(file) > frame {
		length := binary.LittleEndian.Uint64(file)
		if length <= stepOffset || length > uint64(len(file)-frame) {
			break
		}
		whole, data := file[:frame+length], file[head:head+length]
		if !slices.Equal(whole[lengthSize:head], checksum(whole[:lengthSize])) || !slices.Equal(whole[head+length:], checksum(data)) {
			break
		}
		step, _ := protowire.ConsumeVarint(data[stepOffset:])
		events[int(step)], file = whole, file[len(whole):]
	}
	return events
}
