package guard_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/ndlora/ndl/internal/guard"
)

func TestCheck(t *testing.T) {
	const key = "0123456789abcdef"
	open, keyed, remote := guard.Guard{Loopback: true}, guard.Guard{Loopback: true, Key: key}, guard.Guard{Key: key}
	for _, c := range []struct {
		guard               guard.Guard
		host, header, value string
		want                int
	}{
		{open, "127.0.0.1:80", "", "", 0},
		{open, "[::1]:80", "", "", 0},
		{open, "LocalHost.", "", "", 0},
		{open, "localhost", "Authorization", "Bearer whatever clients insist on", 0},
		{open, "other.example", "", "", http.StatusForbidden},
		{open, "localhost.other.example:80", "", "", http.StatusForbidden},
		{open, "127.0.0.1.other.example", "", "", http.StatusForbidden},
		{open, "", "", "", http.StatusForbidden},
		{open, "localhost", "Origin", "https://other.example", http.StatusForbidden},
		{keyed, "localhost", "", "", http.StatusUnauthorized},
		{keyed, "other.example", "Authorization", "Bearer " + key, http.StatusForbidden},
		{remote, "other.example", "Authorization", "bearer " + key, 0},
		{remote, "other.example", "Authorization", "Basic dTowMTIzNDU2Nzg5YWJjZGVm", 0},
		{remote, "other.example", "Authorization", "Bearer " + key[1:], http.StatusUnauthorized},
		{remote, "localhost", "", "", http.StatusUnauthorized},
		{guard.Guard{}, "localhost", "Authorization", "Bearer ", http.StatusUnauthorized},
	} {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Host = c.host
		r.Header.Set(c.header, c.value)
		got := 0
		if refusal := c.guard.Check(r); refusal != nil {
			got = refusal.Status
		}
		if got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestLoopback(t *testing.T) {
	for address, want := range map[string]bool{"127.0.0.1:1": true, "[::1]:1": true, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false} {
		if got := guard.Loopback(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address))); got != want {
			t.Errorf("%s: got %v", address, got)
		}
	}
}

func TestKey(t *testing.T) {
	t.Setenv("KEY", "0123456789abcdef\r\n")
	if key, err := guard.Key("KEY"); key != "0123456789abcdef" || err != nil {
		t.Errorf("got %q, %v", key, err)
	}
	t.Setenv("KEY", "short")
	if _, err := guard.Key("KEY"); err == nil {
		t.Error("a short key passed")
	}
}
