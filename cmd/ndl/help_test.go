package main

import (
	"strings"
	"testing"
)

func TestEveryHelpTextHasAnExample(t *testing.T) {
	paths := []string{"", "help", "completion", "completion zsh"}
	for _, cmd := range rootCommand().Commands() {
		paths = append(paths, cmd.Name())
		for _, inner := range cmd.Commands() {
			paths = append(paths, cmd.Name()+" "+inner.Name())
		}
	}
	for _, path := range paths {
		if help := output(t, process(t, "", strings.Fields(path+" --help")...)); !strings.Contains(help, "\nExamples:\n") {
			t.Errorf("the help of ndl %s has no example", path)
		}
	}
}

func TestAnUnknownCommandFails(t *testing.T) {
	for _, path := range []string{"nope", "bench nope", "completion nope"} {
		refusal(t, process(t, "", strings.Fields(path)...), `unknown command "nope"`)
	}
}
