//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// network is hosts in network namespaces of their own. The first has a bridge that joins them all.
type network struct {
	t    *testing.T
	name string
}

func newNetwork(t *testing.T, hosts int) network {
	if os.Getenv("NDL_TEST_NETNS") == "" || gpus > 0 {
		t.Skip("set NDL_TEST_NETNS=1 to run CPU workers in network namespaces")
	}
	n := network{t, fmt.Sprintf("ndl-%d-%s", os.Getpid(), t.Name())}
	for i := range hosts {
		n.run("ip netns add %s", n.host(i))
		t.Cleanup(func() { n.run("ip netns delete %s", n.host(i)) })
		n.run("ip -n %s link set lo up", n.host(i))
		if i == 0 {
			n.run("ip -n %s link add eth0 type bridge", n.host(0))
		} else {
			n.run("ip -n %s link add port%d type veth peer name eth0 netns %s", n.host(0), i, n.host(i))
			n.run("ip -n %s link set port%d master eth0 up", n.host(0), i)
		}
		n.run("ip -n %s address add 10.77.0.%d/24 dev eth0", n.host(i), i+1)
		n.run("ip -n %s link set eth0 up", n.host(i))
	}
	return n
}

func (n network) host(i int) string { return fmt.Sprintf("%s-%d", n.name, i) }

func (n network) try(format string, args ...any) error {
	words := strings.Fields(fmt.Sprintf(format, args...))
	if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", words, err, out)
	}
	return nil
}

func (n network) run(format string, args ...any) {
	n.t.Helper()
	must(n.t, n.try(format, args...))
}

// on makes the site start its next processes on a host.
func (n network) on(s *site, host int) *site {
	s.prefix = []string{"ip", "netns", "exec", n.host(host)}
	return s
}

func TestPartition(t *testing.T) {
	s := newSite(t, small(t)...)
	n := newNetwork(t, 3)
	c := n.on(s, 0).up("--listen", "0.0.0.0:7420", "--workers", "2", "--stream-groups", "2")
	near, far := n.on(s, 1).worker(), n.on(s, 2).worker()

	// Out of the bridge, its packets vanish and nothing tells either side.
	s.hold(near)
	n.run("ip -n %s link set port2 nomaster", n.host(0))
	near.resume()
	c.says("lost worker %s: it has been silent for 12s, and gossip finds it dead", far.name())

	s.hold(near)
	n.run("ip -n %s link set port2 master eth0", n.host(0))
	far.says("joining again")
	near.resume()
	s.endsCalmly(c, near, far)
	c.neverSaid(rewound)
}

func TestSlowNetwork(t *testing.T) {
	s := newSite(t, small(t)...)
	n := newNetwork(t, 3)
	c := n.on(s, 0).up("--listen", "10.77.0.1:7420", "--workers", "2", "--stream-groups", "2")
	near, far := n.on(s, 1).worker(), n.on(s, 2).worker()
	s.hold(near)
	// Packets queue for up to two seconds, which gossip cannot bear, and a step outlasts every deadline.
	n.run("tc -n %s qdisc add dev eth0 root tbf rate 200kbit burst 4kb latency 2s", n.host(2))
	near.resume()
	s.reaches(s.step() + 2) // the first may have been all but done
	n.run("tc -n %s qdisc delete dev eth0 root", n.host(2))
	s.endsCalmly(c, near, far)
	c.neverSaid("lost worker")
	c.neverSaid("regrouping")
}

// TestDefaults needs a host of its own, where the default ports are nobody else's.
func TestDefaults(t *testing.T) {
	s := newSite(t)
	newNetwork(t, 1).on(s, 0)
	up := func(args ...string) *process {
		return s.command(nil, "ndl-coord", append([]string{"up"}, brief(t, args...)...)...)
	}
	c := up()
	c.says("ndl-worker --coordinator 127.0.0.1:7420")
	beside := up(local("--seed", "1")...).succeeds()
	s.command(nil, "ndl-coord", "status").succeeds()
	s.command(nil, "ndl-worker").succeeds()
	if first := c.succeeds(); first == beside || first != up().succeeds() || !strings.HasPrefix(first, "runs/tiny-llama-p2-r4-") {
		t.Errorf("the adapters are in %q and %q", first, beside)
	}
}
