// Package guard decides who may reach one of ndl's HTTP servers. On loopback that is anybody
// on the machine, but no web page from elsewhere; off loopback it is whoever has the key.
package guard

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
)

// MinKey is the length of the shortest key.
const MinKey = 16

// Key reads a key from the environment, where other users cannot see it as they can an
// argument. It is empty if the variable is.
func Key(variable string) (string, error) {
	key := strings.TrimSpace(os.Getenv(variable))
	if key != "" && len(key) < MinKey {
		return "", fmt.Errorf("%s has %d characters: use %d or more, such as those of openssl rand -hex 16", variable, len(key), MinKey)
	}
	return key, nil
}

// Loopback reports whether a server that listens on this address is out of the network's reach.
func Loopback(listener net.Addr) bool { return local(listener.String()) }

// local reports whether a host, with or without a port, can only mean this machine.
func local(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

// Guard is a server's rule. The zero Guard admits nobody.
type Guard struct {
	Loopback bool   // the server listens on loopback alone
	Key      string // asked of every request, unless it is empty and the server is on loopback
}

// Refusal is the answer to a request that may not pass.
type Refusal struct {
	Status int
	Reason string
}

var sameOrigin http.CrossOriginProtection

// Check returns nil for a request that may pass. The key is a bearer token or, since that
// is what a browser can ask its user for, a password.
func (g Guard) Check(r *http.Request) *Refusal {
	// A page elsewhere can point its own name at 127.0.0.1, but it cannot change the Host header.
	if g.Loopback && !local(r.Host) {
		return &Refusal{http.StatusForbidden, "the Host header names another machine: use localhost or 127.0.0.1"}
	}
	if sameOrigin.Check(r) != nil {
		return &Refusal{http.StatusForbidden, "the request comes from a web page of another origin: send it from a program"}
	}
	if g.Loopback && g.Key == "" {
		return nil
	}
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(token)
	}
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(g.Key))
	if given == "" || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
		return &Refusal{http.StatusUnauthorized, "the key is missing or wrong: send it in the header Authorization: Bearer KEY"}
	}
	return nil
}
