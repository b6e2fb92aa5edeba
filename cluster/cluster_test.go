package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ndlora/ndl/device"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const testToken = Token("the token of every test in this package")

var (
	testKeys  = sync.OnceValue(func() *Keys { keys, _ := testToken.Keys(); return keys })
	otherKeys = sync.OnceValue(func() *Keys { keys, _ := (testToken + "!").Keys(); return keys })
)

func serve(t testing.TB) *Server {
	s, err := Listen(Address{Host: "127.0.0.1"}, "", testKeys())
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func dial(t testing.TB, s *Server) *Conn {
	c, err := Dial(s.Address, testKeys())
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// hear skips to the first arrival that is wanted.
func hear(s *Server, wanted func(Arrival) bool) Arrival {
	for {
		if a := <-s.Receive(); wanted(a) {
			return a
		}
	}
}

func Example() {
	keys, _ := Token("any text of 32 characters or more").Keys()
	server, _ := Listen(Address{Host: "127.0.0.1"}, "", keys)
	defer server.Close()
	go func() {
		hello := hear(server, func(a Arrival) bool { return a.Hello != nil }).Hello
		server.Answer(hello, Welcome{Run: "first"})
		server.Order(hello.Worker, Order{Halt: true})
	}()

	conn, _ := Dial(server.Address, keys)
	defer conn.Close()
	welcome, orders, _ := conn.Join(context.Background(), Hello{Worker: "w1", Devices: []device.Info{{Backend: "cpu"}}})
	fmt.Println(welcome.Run, (<-orders).Halt, server.Connected("w1"))
	// Output: first true true
}

func TestBothEndsMustHoldTheToken(t *testing.T) {
	s := serve(t)
	if _, err := Dial(s.Address, otherKeys()); !errors.Is(err, ErrWrongToken) {
		t.Errorf("a worker took a coordinator with another token: %v", err)
	}
	if a := hear(s, func(a Arrival) bool { return a.Warning != "" }); !strings.Contains(a.Warning, "127.0.0.1") {
		t.Errorf("the warning is %q", a.Warning)
	}
	for name, certificates := range map[string][]tls.Certificate{"no": nil, "another token's": otherKeys().tls.Certificates} {
		trusting := testKeys().tls.Clone()
		trusting.Certificates = certificates
		if c, err := connect(s.Address.String(), nats.Secure(trusting), nats.TLSHandshakeFirst()); err == nil {
			c.Close()
			t.Errorf("the coordinator took a client with %s certificate", name)
		}
	}
	plain, err := net.Dial("tcp", s.Address.String())
	must(t, err)
	defer plain.Close()
	fmt.Fprint(plain, "CONNECT {}\r\nPING\r\n")
	if reply, _ := io.ReadAll(plain); bytes.Contains(reply, []byte("PONG")) || bytes.Contains(reply, []byte("INFO")) {
		t.Errorf("the coordinator spoke in the clear: %q", reply)
	}
}

func TestGossipNeedsTheTokenToo(t *testing.T) {
	s := serve(t)
	c := dial(t, s)
	if g, err := c.Gossip("stranger", "", s.Address, otherKeys()); err == nil {
		g.Close()
		t.Error("a member with another token joined")
	}
	g, err := c.Gossip("w1", "", s.Address, testKeys())
	must(t, err)
	defer g.Close()
	if a := hear(s, func(a Arrival) bool { return a.Rumour != nil && a.Rumour.Worker != Coordinator }); *a.Rumour != (Rumour{Worker: "w1"}) {
		t.Errorf("the rumour is %+v", a.Rumour)
	}
}

func TestAnotherProtocolIsRefused(t *testing.T) {
	// A later version may give any other field another type.
	var welcome Welcome
	must(t, dial(t, serve(t)).request(t.Context(), helloSubject, map[string]any{"Protocol": protocol + 1, "Devices": 8}, &welcome))
	if d := welcome.Dismissal; d == nil || !strings.Contains(d.Reason, fmt.Sprintf("protocol %d and the coordinator %d", protocol+1, protocol)) {
		t.Errorf("the answer is %+v", d)
	}
}

func TestBusyPorts(t *testing.T) {
	s := serve(t)
	for shift := range 3 {
		other, err := Listen(Address{"127.0.0.1", s.Address.Port + shift}, "", testKeys())
		if err == nil {
			other.Close()
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("%d ports on: %v", shift, err)
		}
	}
}

func TestFetch(t *testing.T) {
	s := serve(t)
	c, content := dial(t, s), make([]byte, 20*pieceBytes+17)
	rand.NewChaCha8([32]byte{}).Read(content)
	must(t, s.Serve(Coordinator, func(name string) io.ReaderAt {
		if name != "weights" {
			return nil
		}
		return bytes.NewReader(content)
	}))
	must(t, s.nc.Flush())
	var got bytes.Buffer
	must(t, c.Fetch(t.Context(), &got, Coordinator, File{"weights", int64(len(content))}))
	if !bytes.Equal(got.Bytes(), content) {
		t.Error("the file arrived changed")
	}
	for _, bad := range []struct {
		owner string
		file  File
	}{{Coordinator, File{"weights", int64(len(content)) + 1}}, {Coordinator, File{"other", 1}}, {"gone", File{"weights", 1}}} {
		if err := c.Fetch(t.Context(), io.Discard, bad.owner, bad.file); !errors.Is(err, ErrTransfer) {
			t.Errorf("%+v: %v", bad, err)
		}
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.5:9000": "10.0.0.5:9000", "gpu-1.lab": "gpu-1.lab:7420", ":0": "0.0.0.0:0", "[::1]:80": "[::1]:80", "::1": "[::1]:7420",
		"": "", "host:port": "", "host:65534": "", "host:-1": "", "nats://host:7420": "", "a,b": "", "7420": "",
	} {
		var a Address
		if err := a.Set(text); (err != nil) != (want == "") || err == nil && a.String() != want {
			t.Errorf("%q gives %v, %v; want %q", text, a, err, want)
		}
	}
}
