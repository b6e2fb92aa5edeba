package cluster

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/packed"
	"github.com/ndlora/ndl/shard"
)

var (
	sampleOrder  = Order{Generation: 3, Apply: true, Work: &Work{Step: 7, Targets: 4, Rows: Rows{{1 | packed.Opens, 2, 3}, {4 | packed.Given, 5}}}}
	sampleReport = Report{Kind: Done, Worker: "w", Holds: Mark{"a-1", 2}, Metrics: &shard.Metrics{CE: 1.0 / 3, Weights: []float64{0.5}}}
	sampleHello  = Hello{Protocol: protocol, Worker: "w", Devices: []device.Info{{Memory: 1}}}
)

func TestMessagesSurviveTheWire(t *testing.T) {
	for _, message := range []any{&sampleOrder, &sampleReport, &sampleHello} {
		data, err := encode(message)
		must(t, err)
		got := reflect.New(reflect.TypeOf(message).Elem()).Interface()
		if must(t, decode(data, got)); !reflect.DeepEqual(got, message) {
			t.Errorf("got %+v, want %+v", got, message)
		}
	}
}

func TestLimits(t *testing.T) {
	for name, change := range map[string]func(*Hello){
		"a long greeting":  func(h *Hello) { h.Name = string(make([]byte, maxHello)) },
		"a wildcard":       func(h *Hello) { h.Worker = ">" },
		"too many devices": func(h *Hello) { h.Devices = make([]device.Info, MaxDevices+1) },
	} {
		hello := sampleHello
		change(&hello)
		data, err := encode(hello)
		must(t, err)
		if _, err := decodeHello(data); err == nil {
			t.Errorf("%s was taken", name)
		}
	}
	// The shortest rows take the most room for their tokens.
	if rows, _ := (Rows{{1, 2}}).MarshalBinary(); len(rows)*MaxBatchTokens >= MaxMessage {
		t.Error("the largest batch does not fit a message")
	}
}

func FuzzMessages(f *testing.F) {
	for _, message := range []any{sampleOrder, sampleReport, sampleHello} {
		data, _ := encode(message)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		decode(data, new(Order))
		decode(data, new(Report))
		if h, err := decodeHello(data); err == nil && (len(h.Devices) == 0 || bytes.ContainsAny([]byte(h.Worker), ".*> ")) {
			t.Errorf("took %+v", h)
		}
	})
}

func FuzzRows(f *testing.F) {
	data, _ := sampleOrder.Work.Rows.MarshalBinary()
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		var rows Rows
		if rows.UnmarshalBinary(data) != nil {
			return
		}
		if again, _ := rows.MarshalBinary(); !bytes.Equal(again, data) {
			t.Errorf("%x became %x", data, again)
		}
	})
}

func FuzzPackets(f *testing.F) {
	f.Add(packet{from: 1, data: []byte("ab")}.append(nil), packet{from: 1, offset: 2, read: 3, data: []byte("c")}.append(nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		m := &Mesh{window: 8, peers: []peer{{}, {sent: 4}}}
		m.accept(first)
		m.accept(second)
		if p := m.peers[1]; uint64(len(bytes.Join(p.queue, nil))) != p.arrived || p.arrived > m.window || p.delivered > p.sent {
			t.Errorf("the stream stands at %+v", p)
		}
	})
}
