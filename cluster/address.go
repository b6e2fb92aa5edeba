package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// DefaultPort is where a coordinator listens unless it is told otherwise.
const DefaultPort = 7420

// Address is the place of a coordinator. NATS takes its port, and gossip and HTTP the next two.
// It is a flag's value: HOST:PORT, HOST or :PORT.
type Address struct {
	Host string
	Port int
}

// DefaultAddress can be reached from this machine alone.
var DefaultAddress = Address{"127.0.0.1", DefaultPort}

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// Type names the value in help texts.
func (Address) Type() string { return "host:port" }

// Set parses text. With no host it means every interface, as it does for any server.
func (a *Address) Set(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), strconv.Itoa(DefaultPort)
	}
	number, err := strconv.Atoi(port)
	_, notIP := netip.ParseAddr(host)
	_, notNumber := strconv.Atoi(host) // a port alone is no host
	if text == "" || notNumber == nil || err != nil || number < 0 || number > 65533 || notIP != nil && strings.ContainsAny(host, ":/@,[] \t\r\n") {
		return errors.New("write HOST:PORT with a port up to 65533, such as 10.0.0.5:7420")
	}
	if host == "" {
		host = "0.0.0.0"
	}
	*a = Address{host, number}
	return nil
}

// HTTP is the address of the status page and the probes.
func (a Address) HTTP() Address { return Address{a.Host, a.Port + 2} }

func (a Address) gossip() Address { return Address{a.Host, a.Port + 1} }

// anyPort draws from below the range that kernels hand to outgoing connections, so that
// a coordinator finds its ports still free when it restarts.
func anyPort() int { return 20000 + 3*rand.IntN(4000) }

// resolve gives a host's address, since gossip takes no names.
func resolve(host string) (net.IP, error) {
	found, err := net.ResolveIPAddr("ip", host)
	if err != nil {
		return nil, fmt.Errorf("%w: give a name that resolves, or an IP address", err)
	}
	return found.IP, nil
}

// ownAddress is the first IPv4 address under which other machines may reach this one, or else loopback.
func ownAddress() string {
	all, _ := net.InterfaceAddrs()
	for _, a := range all {
		if network, ok := a.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && network.IP.To4() != nil {
			return network.IP.String()
		}
	}
	return DefaultAddress.Host
}
