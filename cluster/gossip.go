package cluster

import (
	"fmt"
	"io"
	"net"

	"github.com/hashicorp/memberlist"
)

// Gossip is one member of the memberlist that finds vanished hosts.
type Gossip struct{ list *memberlist.Memberlist }

// Rumour is gossip's latest opinion of a worker. A starved process may be called dead and return.
type Rumour struct {
	Worker string
	Dead   bool
}

// Gossip enrols a worker, on a free port of the interface that leads to the coordinator.
// advertise is the host under which the others reach this one, or empty for that interface's.
func (c *Conn) Gossip(worker, advertise string, coordinator Address, keys *Keys) (*Gossip, error) {
	host, _, err := net.SplitHostPort(c.nc.LocalAddr())
	if err != nil {
		return nil, err
	}
	g, err := startGossip(worker, Address{Host: host}, advertise, keys, nil)
	if err != nil {
		return nil, err
	}
	if _, err := g.list.Join([]string{coordinator.gossip().String()}); err != nil {
		g.Close()
		return nil, fmt.Errorf("the coordinator's gossip port, %s, cannot be reached", coordinator.gossip())
	}
	return g, nil
}

func startGossip(name string, at Address, advertise string, keys *Keys, inbox chan<- Arrival) (*Gossip, error) {
	config := memberlist.DefaultLANConfig()
	config.Name, config.SecretKey, config.LogOutput = name, keys.gossip, io.Discard
	config.BindAddr, config.BindPort, config.AdvertisePort = at.Host, at.Port, at.Port
	if inbox != nil {
		config.Events = rumours(inbox)
	}
	if advertise != "" {
		ip, err := resolve(advertise)
		if err != nil {
			return nil, fmt.Errorf("--advertise: %w", err)
		}
		config.AdvertiseAddr = ip.String()
	}
	list, err := memberlist.Create(config)
	if err != nil {
		return nil, fmt.Errorf("starting gossip on %s: %w; --advertise names this machine's address", at, err)
	}
	return &Gossip{list}, nil
}

// Close stops gossiping. The others find out by themselves.
func (g *Gossip) Close() { g.list.Shutdown() }

// rumours passes memberlist's events on. They come under its lock, so they never block.
type rumours chan<- Arrival

func (r rumours) NotifyJoin(n *memberlist.Node) { offer(r, Arrival{Rumour: &Rumour{Worker: n.Name}}) }

func (r rumours) NotifyLeave(n *memberlist.Node) {
	offer(r, Arrival{Rumour: &Rumour{Worker: n.Name, Dead: true}})
}

func (rumours) NotifyUpdate(*memberlist.Node) {}
