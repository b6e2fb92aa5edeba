package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ndlora/ndl/internal/fixture"
	"github.com/ndlora/ndl/serve/servetest"
	"github.com/tidwall/gjson"
)

const testKey = "a key for these tests"

// startServer returns the API's address. When the test ends, SIGTERM must end the server well.
func startServer(t *testing.T, dir string, args ...string) string {
	cmd := process(t, dir, append([]string{"serve", "--listen", "127.0.0.1:0", "--precision", "fp32", "--max-length", "256"}, args...)...)
	cmd.Env = append(cmd.Env, apiKeyVariable+"="+testKey)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	log, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if cmd.Wait(); !cmd.ProcessState.Success() {
			t.Errorf("the server ended with %v", cmd.ProcessState)
		}
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	url := regexp.MustCompile(`http://\S+`).FindString(line)
	if url == "" {
		t.Fatalf("the server says %q", line)
	}
	return url
}

func call(t *testing.T, method, url, key, body string) (int, gjson.Result) {
	t.Helper()
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, gjson.ParseBytes(text)
}

func TestServeAndGenerateAgree(t *testing.T) {
	dir := servetest.Folders(t)
	url := startServer(t, dir, "--adapter", "three/adapter/", "--adapter", "plain=one")
	if _, models := call(t, "GET", url+"/models", testKey, ""); models.Get("data.#.id").Raw != `["three","plain","tiny","auto"]` {
		t.Errorf("the models are %s", models)
	}
	if status, answer := call(t, "GET", url+"/models", "wrong", ""); status != http.StatusUnauthorized || answer.Get("error.code").Str != "invalid_api_key" {
		t.Errorf("a wrong key gets %d: %s", status, answer)
	}
	for _, method := range []string{"GET", "HEAD"} {
		if status, _ := call(t, method, strings.TrimSuffix(url, "v1")+"health", "", ""); status != http.StatusOK {
			t.Errorf("a probe by %s gets %d", method, status)
		}
	}
	refusal(t, process(t, dir, "serve", "--model", "tiny", "--listen", strings.Split(url, "/")[2]), "pass another --listen")

	generate := func(input string, args ...string) string {
		cmd := process(t, dir, append([]string{"generate", "--adapter=three", "--precision=fp32", "--max-tokens=9", "--temperature=0.8", "--seed=3"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		return output(t, cmd)
	}
	served := func(path, body string) gjson.Result {
		_, answer := call(t, "POST", url+path, testKey, `{"max_tokens": 9, "temperature": 0.8, "seed": 3, "disagreement": true, `+body+"}")
		return answer.Get("choices.0")
	}
	want := served("/completions", `"prompt": "The rays of"`)
	for _, got := range []string{generate("", "The rays of"), generate("\ufeffThe rays of\r\n")} {
		if got != want.Get("text").Str+"\n" {
			t.Errorf("generate prints %q, and serve answers %s", got, want)
		}
	}
	apart := want.Get("disagreement.0.value")
	if got := generate("", "--json", "The rays of"); gjson.Get(got, "..0.disagreement").Raw != apart.Raw || gjson.Get(got, "..8.finish_reason").Str != "length" {
		t.Errorf("generate prints %s, and serve answers %s", got, want)
	}
	if got := generate("", "--disagreement", "The rays of"); !strings.Contains(got, fmt.Sprintf(" %.4f ", apart.Num)) {
		t.Errorf("generate prints %s, and serve answers %s", got, want)
	}

	const opening = `"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}`
	first := served("/chat/completions", opening+"]").Get("message")
	second := served("/chat/completions", opening+","+first.Raw+`, {"role": "user", "content": "Why?"}]`).Get("message")
	if got := generate("\r\nWhy?\r\n", "--chat", "--system", "Be brief.", "Hi"); got != first.Get("content").Str+"\n"+second.Get("content").Str+"\n" {
		t.Errorf("the chat prints %q, and serve answers %s and %s", got, first, second)
	}
}

func TestAClosedTerminalStopsACommandInOrder(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the tests run under nohup")
	}
	cmd := process(t, servetest.Folders(t), "serve", "--model", "tiny", "--listen", "127.0.0.1:0")
	log, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	log.Read(make([]byte, 1)) // it has begun
	cmd.Process.Signal(syscall.SIGHUP)
	io.Copy(io.Discard, log)
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAnAdapterIsNamedAfterItsRun(t *testing.T) {
	swept := filepath.Join(t.TempDir(), "nd-p2")
	os.Mkdir(swept, 0o755)
	os.WriteFile(filepath.Join(swept, "done.json"), nil, 0o644)
	for path, want := range map[string]string{"runs/first/adapter": "first", "runs/train": "train", swept + "/train/adapter": "nd-p2"} {
		if got := folderName(path); got != want {
			t.Errorf("%s is named %s, want %s", path, got, want)
		}
	}
}

func TestServeGenerateAndExportRefuse(t *testing.T) {
	dir := servetest.Folders(t)
	for cause, args := range map[string][]string{
		"set NDL_API_KEY":        {"serve", "--model", "tiny", "--listen", ":0"},
		"write HOST:PORT":        {"serve", "--model", "tiny", "--listen", "8000"},
		"name one is taken":      {"serve", "--adapter", "one", "--adapter", "one=three", "--listen", "127.0.0.1:0"},
		"prompt is empty":        {"generate", "--model", "tiny"},
		"pass it as --adapter":   {"generate", "--model", "one", "a"},
		"temperature is 9":       {"generate", "--model", "tiny", "--temperature", "9", "a"},
		"cannot disagree":        {"generate", "--adapter", "one", "--disagreement", "a"},
		"has no chat template":   {"generate", "--model", fixture.Path(t, "models/tiny-llama"), "--chat"},
		"has 3 streams":          {"export", "--adapter", "three", "--format", "PEFT", "--out", "new"},
		"nothing is overwritten": {"export", "--adapter", "three", "--out", "tiny"},
	} {
		refusal(t, process(t, dir, args...), cause)
	}
}

func TestExportNamesItsBaseFromAnywhere(t *testing.T) {
	dir := servetest.Folders(t)
	output(t, process(t, dir, "export", "--adapter", "one", "--model", "tiny", "--out", "peft"))
	config, _ := os.ReadFile(filepath.Join(dir, "peft", "adapter_config.json"))
	if base := gjson.GetBytes(config, "base_model_name_or_path").Str; !filepath.IsAbs(base) || filepath.Base(base) != "tiny" {
		t.Errorf("the base is %q", base)
	}
}

// The harness compares the served adapter with its export, which it runs in transformers.
func TestPeerClients(t *testing.T) {
	python, dir := fixture.Python(t), servetest.Folders(t)
	output(t, process(t, dir, "export", "--adapter", "three", "--out", "exported"))
	cmd := exec.Command(python, "testdata/clients.py", startServer(t, dir, "--adapter", "three", "--adapter", "one"), filepath.Join(dir, "exported"))
	cmd.Env = append(os.Environ(), "OPENAI_API_KEY="+testKey, "OMP_NUM_THREADS=1", "HF_HUB_OFFLINE=1", "HF_MODULES_CACHE="+t.TempDir(), "NO_PROXY=127.0.0.1")
	t.Log(output(t, cmd))
}
