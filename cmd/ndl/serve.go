package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/eval/sweep"
	"github.com/ndlora/ndl/internal/guard"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/serve"
	"github.com/spf13/cobra"
)

const apiKeyVariable = "NDL_API_KEY"

type server struct {
	runner
	listen string
	queue  int
}

func serveCommand() *cobra.Command {
	var s server
	cmd := &cobra.Command{
		Use:   "serve [--adapter [NAME=]DIR]...",
		Short: "Serve a model and its adapters over the OpenAI API",
		Long: `Serve /v1/models, /v1/completions and /v1/chat/completions. Each adapter is a model, named
after its folder, and the model auto lets the router pick one for each prompt.
Off loopback, clients must send the key that ` + apiKeyVariable + ` holds.`,
		Example: `  ndl serve --adapter runs/first
  ` + apiKeyVariable + `=$(cat key) ndl serve --adapter two=runs/p2 --adapter four=runs/p4 --listen 0.0.0.0:8000`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	s.flags(cmd.Flags())
	cmd.Flags().StringVar(&s.listen, "listen", "127.0.0.1:8000", "the `address` to listen on")
	cmd.Flags().IntVar(&s.queue, "queue", 256, "the most replies that run or wait at once; further requests get 429")
	return cmd
}

func (s *server) run(cmd *cobra.Command) error {
	offer, err := s.pick()
	if err != nil {
		return err
	}
	if s.queue < 1 {
		return fmt.Errorf("--queue is %d: use 1 or more", s.queue)
	}
	names := s.takeNames()
	listener, rule, err := s.open()
	if err != nil {
		return err
	}
	defer listener.Close()
	base, err := s.source.Open(cmd.Context())
	if err != nil {
		return err
	}
	defer base.Close()
	models, err := listModels(base, names)
	if err != nil {
		return err
	}
	language, err := serve.ReadLanguage(base.Dir)
	if err != nil {
		return err
	}
	engine, err := s.start(offer, base, append(base.Adapters, nil), 0)
	if err != nil {
		return err
	}
	defer engine.Close()

	fmt.Fprintf(cmd.ErrOrStderr(), "Serving on %s at http://%s/v1\n", offer.Name, listener.Addr())
	for _, m := range models {
		fmt.Fprintf(cmd.ErrOrStderr(), "  %s (P = %d)\n", m.Name, m.Streams)
	}
	generator := serve.NewGenerator(engine, language)
	return serve.NewServer(generator, serve.Options{Models: models, Queue: s.queue, Guard: rule}).Serve(cmd.Context(), listener)
}

// open takes the port before the model loads, and never opens one to the network without a key.
func (s *server) open() (net.Listener, guard.Guard, error) {
	var rule guard.Guard
	address, err := net.ResolveTCPAddr("tcp", s.listen)
	if err != nil {
		return nil, rule, fmt.Errorf("--listen: %w: write HOST:PORT, such as 127.0.0.1:8000", err)
	}
	if rule.Key, err = guard.Key(apiKeyVariable); err != nil {
		return nil, rule, err
	}
	if rule.Loopback = guard.Loopback(address); !rule.Loopback && rule.Key == "" {
		return nil, rule, fmt.Errorf("--listen %s is open to the network: set %s to a key of %d characters or more, or listen on 127.0.0.1",
			s.listen, apiKeyVariable, guard.MinKey)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, rule, fmt.Errorf("%w: pass another --listen", err)
	}
	return listener, rule, nil
}

// takeNames cuts NAME= off each --adapter, or else names it after its run.
func (s *server) takeNames() (names []string) {
	for i, given := range s.source.Adapters {
		name, dir, named := strings.Cut(given, "=")
		if _, err := os.Stat(given); named && name != "" && err != nil {
			s.source.Adapters[i] = dir
		} else {
			name = folderName(given)
		}
		names = append(names, name)
	}
	return names
}

// folderName passes over the parts of a path that every run has.
func folderName(path string) string {
	path, _ = filepath.Abs(path) // without a working folder, opening the path fails
	for strings.HasPrefix(filepath.Base(path)+".", "adapter.") || sweep.IsTrainDir(path) {
		path = filepath.Dir(path)
	}
	return filepath.Base(path)
}

func listModels(base *cli.Opened, names []string) (models []serve.Model, err error) {
	baseName := base.Name
	if base.Name == base.Dir {
		baseName = folderName(base.Dir)
	}
	for i, name := range names {
		if name == serve.Auto || name == baseName || slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("the name %s is taken: give that adapter another, as in --adapter NAME=DIR", name)
		}
		models = append(models, serve.Model{Name: name, Streams: model.SettingsOf(base.Adapters[i]).Streams})
	}
	return append(models, serve.Model{Name: baseName, Streams: 1, Base: true}), nil
}
