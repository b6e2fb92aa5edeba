package cluster

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

func TestTheTokenFile(t *testing.T) {
	t.Setenv(tokenVariable, "")
	os.Unsetenv(tokenVariable)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	if _, err := FindToken(); !errors.Is(err, ErrNoToken) {
		t.Fatalf("with no token: %v", err)
	}
	var made [8]Token
	var together sync.WaitGroup
	for i := range made {
		together.Go(func() { made[i], _ = MakeToken() })
	}
	together.Wait()
	found, err := FindToken()
	must(t, err)
	for _, token := range made {
		if token != found {
			t.Fatal("coordinators that start together made different tokens")
		}
	}
	if text := fmt.Sprintf("%v %s %q %#v %x", found, found, found, found, found); text != strings.TrimSpace(strings.Repeat("[token] ", 5)) {
		t.Error("fmt prints the token")
	}

	path, err := tokenPath()
	must(t, err)
	must(t, os.Chmod(path, 0o644))
	if _, err := MakeToken(); !strings.Contains(fmt.Sprint(err), "chmod 600") {
		t.Errorf("with a file that all can read: %v", err)
	}
	t.Setenv(tokenVariable, "\ufeff"+string(testToken)+"\r\n")
	if token, err := FindToken(); token != testToken {
		t.Errorf("the variable does not win: %v", err)
	}
}
