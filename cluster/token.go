package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const (
	tokenVariable = "NDL_TOKEN"
	minToken      = 32 // characters
)

// ErrNoToken means that NDL_TOKEN is unset and that no coordinator of this user has made a token.
var ErrNoToken = errors.New("there is no token: set NDL_TOKEN to what `ndl-coord token` prints on the coordinator's machine")

// Token is the secret that all of a cluster's processes share. Package fmt never prints it.
type Token string

// Format keeps the token out of logs and errors.
func (Token) Format(f fmt.State, _ rune) { io.WriteString(f, "[token]") }

// FindToken returns NDL_TOKEN or, where that is unset, the token in this user's file.
func FindToken() (Token, error) {
	if text, set := os.LookupEnv(tokenVariable); set {
		return parseToken(text, tokenVariable)
	}
	path, err := tokenPath()
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", ErrNoToken
	case err != nil:
		return "", err
	case info.Mode().Perm()&0o077 != 0:
		return "", fmt.Errorf("other users can reach the token in %s (mode %04o): remove the file to get a new token, or run chmod 600 on it",
			path, info.Mode().Perm())
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return parseToken(string(text), path)
}

// MakeToken is FindToken, except that it makes this user's file if there is no token yet.
func MakeToken() (Token, error) {
	if token, err := FindToken(); !errors.Is(err, ErrNoToken) {
		return token, err
	}
	if err := writeToken(); err != nil {
		return "", fmt.Errorf("making a token: %w; set %s instead", err, tokenVariable)
	}
	return FindToken()
}

func writeToken() error {
	path, err := tokenPath()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Coordinators that start together must end up with one token.
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return renameio.WriteFile(path, []byte(rand.Text()+rand.Text()+"\n"), 0o600)
}

func tokenPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("%s is unset, and there is no folder for a token file: %w", tokenVariable, err)
	}
	return filepath.Join(dir, "ndl", "token"), nil
}

// parseToken drops the line ending that a token picks up in a file or a Kubernetes Secret.
func parseToken(text, source string) (Token, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if n := utf8.RuneCountInString(text); n < minToken {
		return "", Permanent(fmt.Errorf("the token in %s has %d characters and needs %d or more: make one with `openssl rand -hex 32`", source, n, minToken))
	}
	return Token(text), nil
}
