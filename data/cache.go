package data

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/zeebo/xxh3"
)

const (
	// cacheVersion is part of every key, so that builds with different formats never meet.
	cacheVersion = 1
	// An entry that no run has used for this long is removed.
	cacheLife = 30 * 24 * time.Hour
)

// facts describe an entry. An entry is its rows, each padded to seq_len + 1 tokens of four
// bytes, then its facts as JSON, then their length in four bytes.
type facts struct {
	Version     int
	Fingerprint string // of the rows
	Rows, Files int
	Whole       bool // whether every file was read to its end

	Tokens, Targets, Chats, Dropped int64
}

// cachePath names the entry by everything that its rows depend on.
func cachePath(ctx context.Context, files []source, o Options) (string, error) {
	caches, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no folder for the token cache (%w): set XDG_CACHE_HOME", err)
	}
	key := xxh3.New128()
	fmt.Fprintf(key, "%d %q %d %d %d %t\n", cacheVersion, o.TextField, o.Vocab, o.SeqLen, o.tokensWanted(), o.DropLongChats)
	if build, ok := debug.ReadBuildInfo(); ok {
		fmt.Fprintln(key, build.Main.Version)
	}
	for _, name := range hub.TextFiles {
		text, err := os.ReadFile(filepath.Join(o.Model, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		fmt.Fprintln(key, name, xxh3.Hash128(text))
	}
	for _, file := range files {
		version, err := file.version(ctx)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(key, "%q\n", version)
	}
	return filepath.Join(caches, "ndl", "tokens", digest(key)+".rows"), nil
}

func digest(h *xxh3.Hasher128) string { return fmt.Sprintf("%x", h.Sum(nil)) }

// openCached opens an entry and checks all of it.
func openCached(path string) (*os.File, facts, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, facts{}, err
	}
	f, err := verify(file)
	if err != nil {
		file.Close()
		return nil, f, fmt.Errorf("the token cache %s is damaged: %w", path, err)
	}
	os.Chtimes(path, time.Now(), time.Now()) // only delays its removal, so it may fail
	return file, f, nil
}

func verify(file *os.File) (f facts, err error) {
	end, err := file.Seek(-4, io.SeekEnd)
	if err != nil {
		return f, err
	}
	var length uint32
	if err := binary.Read(file, binary.LittleEndian, &length); err != nil {
		return f, err
	}
	end -= int64(length)
	if err := json.NewDecoder(io.NewSectionReader(file, max(0, end), int64(length))).Decode(&f); err != nil {
		return f, err
	}
	sum := xxh3.New128()
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end)); err != nil {
		return f, err
	}
	if f.Version != cacheVersion || digest(sum) != f.Fingerprint || f.Rows < 1 {
		return f, errors.New("its rows do not match their checksum")
	}
	return f, nil
}

// build makes the entry, which appears whole or not at all.
func build(ctx context.Context, path string, files []source, o Options) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil { // the data may be private
		return fmt.Errorf("making the token cache: %w: set XDG_CACHE_HOME to a folder that you can write", err)
	}
	prune(dir)
	heads, err := readHeads(ctx, dir, files, o)
	if err != nil {
		return err
	}
	defer heads.scratch.Close()
	entry, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer entry.Cleanup()

	f := facts{Version: cacheVersion, Files: len(files)}
	sum := xxh3.New128()
	out := bufio.NewWriterSize(io.MultiWriter(entry, sum), 1<<20)
	if err := heads.pack(ctx, newPacker(out, o.SeqLen, &f)); err != nil {
		return err
	}
	if f.Targets == 0 {
		return tooLittle(heads.total(unlimited), f.Dropped, o)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	f.Fingerprint = digest(sum)
	text, _ := json.Marshal(f)
	if _, err := entry.Write(binary.LittleEndian.AppendUint32(text, uint32(len(text)))); err != nil {
		return err
	}
	return entry.CloseAtomicallyReplace()
}

func tooLittle(tokens, dropped int64, o Options) error {
	sources := strings.Join(o.Sources, ", ")
	switch {
	case dropped > 0:
		return fmt.Errorf("too little data: %s did not fit a row of %d tokens, and no row is left: raise --seq-len", plural.Count(dropped, "chat"), o.SeqLen+1)
	case tokens > int64(o.SeqLen):
		return fmt.Errorf("too little data: no document in %s has a second token to predict: give longer documents", sources)
	}
	return fmt.Errorf("too little data: %s in %s, and one row takes %d: add data, or lower --seq-len", plural.Count(tokens, "token"), sources, o.SeqLen+1)
}

// prune is housekeeping, and no reason for a run to fail.
func prune(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > cacheLife {
			os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
