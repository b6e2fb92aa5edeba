package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

var errChecksum = errors.New("the download does not match the hub's checksum and was discarded: try again, and check any proxy or HF_ENDPOINT")

// Download brings a file into the cache, unless it is there, and returns its path.
// If the repo lacks the file, the error is fs.ErrNotExist.
func (r *Repo) Download(ctx context.Context, file string, progress Progress) (string, error) {
	if _, ok := r.cached(file); !ok {
		if err := r.download(ctx, file, progress); err != nil {
			return "", fmt.Errorf("%s of %s: %w", file, r.name, err)
		}
	}
	return r.path("snapshots", r.commit(), file), nil
}

func (r *Repo) download(ctx context.Context, file string, progress Progress) error {
	blob, err := r.describe(ctx, file)
	if err != nil {
		return err
	}
	target, link := r.path("blobs", blob.etag), r.path("snapshots", r.commit(), file)
	lock := flock.New(filepath.Join(r.client.cache, ".locks", r.folder(), blob.etag+".lock"), flock.SetPermissions(0o666))
	for _, path := range []string{target, link, lock.Path()} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
	}
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()

	if _, err = os.Stat(target); err != nil {
		err = r.fetch(ctx, file, blob, target, progress)
	}
	if errors.Is(err, errChecksum) { // the fault may have lain in the part that was resumed
		err = r.fetch(ctx, file, blob, target, progress)
	}
	if err != nil {
		return err
	}
	relative, err := filepath.Rel(filepath.Dir(link), target)
	if err != nil {
		return err
	}
	return renameio.Symlink(relative, link)
}

// fetch completes the partial file beside target, and renames it once it is known to be right.
func (r *Repo) fetch(ctx context.Context, file string, blob blob, target string, progress Progress) error {
	partial, err := os.OpenFile(target+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer partial.Close()
	sum := blob.checksum()
	have, err := io.Copy(sum, partial)
	if err != nil {
		return err
	}
	rest := r.stream(ctx, file, have, blob.size)
	defer rest.Close()
	for rest.offset < blob.size {
		if _, err := io.CopyN(io.MultiWriter(partial, sum), rest, min(1<<20, blob.size-rest.offset)); err != nil {
			return err
		}
		progress.Report(file, rest.offset, blob.size)
	}
	isChecksum := len(blob.etag) == 2*sum.Size() // a mirror may give an ETag that is none
	if have > blob.size || isChecksum && hex.EncodeToString(sum.Sum(nil)) != blob.etag {
		return errors.Join(errChecksum, os.Remove(partial.Name()))
	}
	if err := partial.Sync(); err != nil {
		return err
	}
	return os.Rename(partial.Name(), target)
}

// checksum starts the hash that the ETag is: git's for small files, and SHA-256 for large ones.
func (b blob) checksum() hash.Hash {
	if len(b.etag) != 2*sha1.Size {
		return sha256.New()
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", b.size)
	return sum
}
