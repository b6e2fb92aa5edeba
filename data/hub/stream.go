package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// File is a file open for reading, on the disk or on the hub.
type File interface {
	io.ReadCloser
	io.ReaderAt
}

// Open reads a file without storing it, so that only the parts that are read travel.
// A file that is in the cache is read from there.
func (r *Repo) Open(ctx context.Context, file string) (f File, size int64, err error) {
	if path, ok := r.cached(file); ok {
		return OpenLocal(path)
	}
	blob, err := r.describe(ctx, file)
	if err != nil {
		return nil, 0, err
	}
	return r.stream(ctx, file, 0, blob.size), blob.size, nil
}

// OpenLocal is Repo.Open for a file on the disk.
func OpenLocal(path string) (f File, size int64, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	f, err = os.Open(path)
	return f, info.Size(), err
}

// stream reads the bytes of a file from offset up to end, and reconnects where it was cut.
type stream struct {
	ctx         context.Context
	repo        *Repo
	file        string
	offset, end int64

	body     io.ReadCloser // nil between connections
	hangUp   context.CancelCauseFunc
	watchdog *time.Timer // runs only while a read waits
}

func (r *Repo) stream(ctx context.Context, file string, offset, end int64) *stream {
	return &stream{ctx: ctx, repo: r, file: file, offset: offset, end: end}
}

func (s *stream) Read(p []byte) (int, error) {
	if s.offset >= s.end {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), s.end-s.offset)]
	return retry(s.ctx, s.repo.client, func() (int, error) {
		if s.body == nil {
			if err := s.connect(); err != nil {
				s.Close()
				return 0, err
			}
		}
		s.watchdog.Reset(s.repo.client.patience)
		n, err := s.body.Read(p)
		s.watchdog.Stop()
		s.offset += int64(n)
		if err != nil {
			s.Close()
			if n == 0 {
				return 0, fmt.Errorf("the connection broke at byte %d: %v", s.offset, err)
			}
		}
		return n, nil
	})
}

func (s *stream) connect() error {
	client := s.repo.client
	ctx, hangUp := context.WithCancelCause(s.ctx)
	s.hangUp = hangUp
	s.watchdog = time.AfterFunc(client.patience, func() { hangUp(fmt.Errorf("no answer for %v", client.patience)) })
	response, err := client.send(ctx, http.MethodGet, s.repo.address(s.file), fmt.Sprintf("%d-%d", s.offset, s.end-1))
	if err != nil {
		return err
	}
	s.body = response.Body
	switch span := response.Header.Get("Content-Range"); {
	case response.StatusCode == http.StatusOK: // the server ignores ranges, and starts over
		for left := s.offset; left > 0 && err == nil; left -= 1 << 20 {
			s.watchdog.Reset(client.patience)
			_, err = io.CopyN(io.Discard, s.body, min(left, 1<<20))
		}
		if err != nil {
			return fmt.Errorf("the connection broke before byte %d: %v", s.offset, err)
		}
	case !strings.HasPrefix(span, fmt.Sprintf("bytes %d-", s.offset)):
		return backoff.Permanent(fmt.Errorf("asked for byte %d, the hub answered %s with the range %q", s.offset, response.Status, span))
	}
	return nil
}

// ReadAt makes a request of its own, and may be called concurrently.
func (s *stream) ReadAt(p []byte, offset int64) (int, error) {
	part := s.repo.stream(s.ctx, s.file, offset, min(s.end, offset+int64(len(p))))
	defer part.Close()
	n, err := io.ReadFull(part, p)
	if err == io.ErrUnexpectedEOF {
		err = io.EOF
	}
	return n, err
}

func (s *stream) Close() error {
	if s.body != nil {
		s.body.Close()
		s.body = nil
	}
	if s.hangUp != nil {
		s.watchdog.Stop()
		s.hangUp(nil)
	}
	return nil
}
