package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/internal/guard"
	"github.com/ndlora/ndl/monitor"
)

// monitor puts the status page, the metrics and TensorBoard's files into the run's options.
// The function that it returns shows them the coordinator.
func (u *up) monitor() (follow func(*coordinator.Coordinator), err error) {
	address, err := net.ResolveTCPAddr("tcp", u.run.Listen.String())
	if err != nil {
		return nil, fmt.Errorf("--listen: %w: give a name that resolves, or an IP address", err)
	}
	rule, hint := guard.Guard{Loopback: guard.Loopback(address)}, ""
	if rule.Key, err = guard.Key(monitor.KeyVariable); rule.Key != "" || !rule.Loopback {
		rule.Key, err = statusKey()
		hint = ", with the password that `ndl-coord key` prints"
	}
	if err != nil {
		return nil, err
	}
	m := monitor.New(monitor.Options{Out: u.run.Out, Guard: rule, Watcher: u.run.Watcher, Warn: func(err error) { u.display.line("%v", err) }})
	u.run.Page, u.run.Watcher = m, m
	return func(c *coordinator.Coordinator) {
		m.Follow(c)
		u.display.line("status page: http://%s%s", c.Address().HTTP(), hint)
	}, nil
}

func statusKey() (string, error) {
	token, err := cluster.MakeToken()
	if err != nil {
		return "", err
	}
	return monitor.Key(token)
}

func keyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "key",
		Short: "Print the read-only key of the status page and the metrics",
		Long: `Key prints what the status page and /metrics ask for off loopback: ` + monitor.KeyVariable + ` or, where
that is unset, a key made from the token. It lets its holder watch a run, but not join it.`,
		Example: `  ndl-coord key > /etc/prometheus/ndl.key`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			key, err := statusKey()
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), key)
			}
			return err
		},
	}
}
