package worker

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/model"
)

// obtain opens the run's model: where the coordinator has it, if that is on this machine or a
// shared disk, and otherwise in the user's cache, to which it is fetched once.
func (s *session) obtain(ctx context.Context, m cluster.Model) (*model.Pretrained, error) {
	if p, err := open(m.Dir, m.Fingerprint); err == nil {
		return p, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("there is nowhere to keep the model: %w", err)
	}
	if _, err := hex.DecodeString(m.Fingerprint); err != nil || m.Fingerprint == "" {
		return nil, fmt.Errorf("%q is not a model's fingerprint", m.Fingerprint)
	}
	dir := filepath.Join(cache, "ndl", "models", m.Fingerprint)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, fmt.Errorf("%w: set XDG_CACHE_HOME to a folder with room for the model", err)
	}
	// The workers of one machine fetch it once between them.
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		if ctx.Err() != nil {
			err = cluster.ErrTransfer
		}
		return nil, err
	}
	defer lock.Close()
	if p, err := open(dir, m.Fingerprint); err == nil {
		return p, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	for _, file := range m.Files {
		s.Log("fetching %s (%s) from the coordinator", file.Name, humanize.Bytes(uint64(file.Size)))
		if err := s.fetch(ctx, dir, file); err != nil {
			return nil, fmt.Errorf("fetching %s into %s: %w", file.Name, dir, err)
		}
	}
	return open(dir, m.Fingerprint)
}

func (s *session) fetch(ctx context.Context, dir string, file cluster.File) error {
	if !filepath.IsLocal(file.Name) {
		return fmt.Errorf("%q lies outside the model's folder", file.Name)
	}
	path := filepath.Join(dir, file.Name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir))
	if err != nil {
		return err
	}
	defer pending.Cleanup()
	if err := s.conn.Fetch(ctx, pending, cluster.Coordinator, file); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// open opens a model only if it is the one meant.
func open(dir, fingerprint string) (*model.Pretrained, error) {
	p, err := model.Open(dir)
	if err != nil {
		return nil, err
	}
	found, err := p.Fingerprint()
	if err == nil && found != fingerprint {
		err = fmt.Errorf("the model in %s is %s, and the run's is %s: restart the coordinator if its files have changed", dir, found, fingerprint)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}
