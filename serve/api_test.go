package serve_test

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ndlora/ndl/serve"
	"github.com/tidwall/gjson"
)

func TestModels(t *testing.T) {
	r := newRig(t)
	expect(t, r.ask("/v1/models", ""), "data.#.id", `["one","three","tiny","auto"]`, "data.1.streams", "3")
	expect(t, r.ask("/v1/models/three", ""), "id", `"three"`)
	expect(t, r.ask("/health", ""), "status", `"ok"`)
	expect(t, r.ask(textPath, `{"prompt": "Light"}`), "model", `"one"`)

	expect(t, r.ask(textPath, `{"model": "auto", "prompt": ["Who wrote it?", "It was so."], "max_tokens": 1}`),
		"model", `"auto"`, "choices.#.model", `["one","three"]`)
	expect(t, r.ask(chatPath, `{"model": "auto", "max_tokens": 1, "messages": [{"role": "user", "content": "It was so."},
		{"role": "assistant", "content": "Yes."}, {"role": "user", "content": [{"type": "text", "text": "Why?"}]}]}`), "model", `"one"`)
}

func TestAStreamJoinsToTheWholeAnswer(t *testing.T) {
	r := newRig(t)
	const options = `"model": "three", "seed": 5, "n": 2, "max_tokens": 12, "disagreement": true, "ignore_eos": true`
	for _, c := range []struct{ path, body, whole, chunk, tokens string }{
		{textPath, `"prompt": "The 光", "echo": true, "logprobs": 2`, "text", "text", "logprobs.text_offset"},
		{chatPath, `"messages": [{"role": "user", "content": "Hi"}], "logprobs": true`, "message.content", "delta.content", "logprobs.content.#.token"},
	} {
		whole := r.ask(c.path, "{"+options+","+c.body+"}")
		chunks := r.ask(c.path, `{"stream": true, "stream_options": {"include_usage": true},`+options+","+c.body+"}")
		if whole.Get("choices.0."+c.whole).Str == whole.Get("choices.1."+c.whole).Str {
			t.Errorf("both choices are alike: %s", whole)
		}
		for i, choice := range whole.Get("choices").Array() {
			own := chunks.Get(fmt.Sprintf("#.choices.0|#(index==%d)#", i))
			if got := joined(own.Get("#." + c.chunk)); got != choice.Get(c.whole).Str {
				t.Errorf("the stream says %q, and the whole %s", got, choice.Get(c.whole))
			}
			expect(t, own, "#."+c.tokens+"|@flatten", choice.Get(c.tokens).Raw, "@reverse.0.finish_reason", `"length"`, "0.finish_reason", "null",
				"#.disagreement|@flatten|#", choice.Get(c.tokens+"|#").Raw)
		}
		if c.path == chatPath {
			expect(t, chunks, "#.choices.0.delta.role", `["assistant","assistant"]`, "[0.choices.0.index,1.choices.0.index]", "[0,1]")
		}
		expect(t, chunks.Get("@reverse.0"), "choices", "[]", "usage.completion_tokens", "24", "usage.total_tokens", whole.Get("usage.total_tokens").Raw)
	}
}

func TestEchoScoresAPromptAsItWasGenerated(t *testing.T) {
	r := newRig(t)
	const options = `"model": "three", "temperature": 0, "logprobs": 1, "disagreement": true, "echo": true`
	made := r.ask(textPath, `{"prompt": "The rays of", "max_tokens": 6,`+options+"}").Get("choices.0")
	again := r.ask(textPath, `{"prompt": `+made.Get("text").Raw+`, "max_tokens": 0,`+options+"}")
	expect(t, again, "usage.completion_tokens", "0", "choices.0.text", made.Get("text").Raw, "choices.0.finish_reason", `"length"`,
		"choices.0.logprobs.token_logprobs.0", "null", "choices.0.logprobs.top_logprobs.0", "null", "choices.0.disagreement.0.value", "null",
		"choices.0.logprobs.tokens", made.Get("logprobs.tokens").Raw, "choices.0.logprobs.text_offset", made.Get("logprobs.text_offset").Raw)
	for _, path := range []string{"logprobs.token_logprobs", "disagreement.#.value"} {
		for i, want := range made.Get(path).Array()[1:] {
			if got := again.Get("choices.0." + path).Array()[i+1].Num; want.Num == 0 || math.Abs(got-want.Num) > 1e-4 {
				t.Errorf("%s %d is %v, and was %v", path, i+1, got, want)
			}
		}
	}
	for i, offset := range made.Get("logprobs.text_offset").Array() {
		if token := made.Get("logprobs.tokens").Array()[i].Str; !strings.HasPrefix(made.Get("text").Str[offset.Int():], token) {
			t.Errorf("%q is not at %v", token, offset)
		}
	}
}

func TestRepliesEnd(t *testing.T) {
	r := newRig(t)
	const greedy = `"prompt": "The rays of", "temperature": 0`
	text := r.ask(textPath, "{"+greedy+"}").Get("choices.0.text").Str
	stop := text[6:12]
	before, _, _ := strings.Cut(text, stop)
	expect(t, r.ask(textPath, `{"stop": `+strconv.Quote(stop)+","+greedy+"}"), "choices.0.text", strconv.Quote(before), "choices.0.finish_reason", `"stop"`)
	// The harness drops the last logprob as the generated token's, so the end token must have one.
	expect(t, r.ask(textPath, `{"logit_bias": {"0": 100}, "logprobs": 0,`+greedy+"}"),
		"choices.0.text", `""`, "choices.0.finish_reason", `"stop"`, "choices.0.logprobs.tokens.#", "1", "usage.completion_tokens", "1")
	expect(t, r.ask(chatPath, `{"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": true}`),
		"usage.total_tokens", fmt.Sprint(window+1), "choices.0.message.role", `"assistant"`)
}

func TestPrompts(t *testing.T) {
	r := newRig(t)
	for prompt, want := range map[string]string{
		`[5, 6, 7]`: "[1,3]", `[[5, 6], [7]]`: "[2,3]", `["a", "b"]`: "[2,2]", `"<|endoftext|>", "parse_special": true`: "[1,1]",
	} {
		expect(t, r.ask(textPath, `{"max_tokens": 1, "prompt": `+prompt+"}"), "[choices.#,usage.prompt_tokens]", want)
	}
	expect(t, r.ask(textPath, "\ufeff{\r\n\"prompt\": [5]}\r\n"), "usage.prompt_tokens", "1")
	if spelled := r.ask(textPath, `{"prompt": "<|endoftext|>"}`); spelled.Get("usage.prompt_tokens").Int() < 2 {
		t.Errorf("text became a special token: %s", spelled)
	}
	const hi = `"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 5`
	expect(t, r.ask(chatPath, `{"chat_template_kwargs": {"cue": " So"}, "tools": [ ], "response_format": {"type": "text"}, "stop": null,`+hi+"}"),
		"choices.0.message.content",
		r.ask(textPath, `{"prompt": "user: Hi<|endoftext|>assistant: So", "parse_special": true, "temperature": 0, "max_tokens": 5}`).Get("choices.0.text").Raw)
}

func TestCompanyChangesNoAnswer(t *testing.T) {
	r := newRig(t)
	ask := func(i int) string {
		body := fmt.Sprintf(`{"model": %q, "prompt": %q, "seed": %d, "top_p": 0.9}`, []string{"one", "three", "tiny"}[i%3], strings.Repeat("It is ", i+1), i)
		return r.ask(textPath, body).Get("choices.0.text").Str
	}
	var together [queue]string
	var clients sync.WaitGroup
	for i := range together {
		clients.Go(func() { together[i] = ask(i) })
	}
	clients.Wait()
	for i, got := range together {
		if alone := ask(i); got != alone {
			t.Errorf("client %d got %q in company, and %q alone", i, got, alone)
		}
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	const hi = `"messages": [{"role": "user", "content": "Hi"}]`
	for _, c := range []struct {
		path, body string
		status     int
		param, say string
	}{
		{textPath, `{"prompt": "a"`, 400, "", "JSON object"},
		{textPath, strings.Repeat("[", 1e6), 400, "", "JSON object"},
		{textPath, `{}`, 400, "prompt", "must be a string"},
		{textPath, `{"prompt": ["a", 1]}`, 400, "prompt", "must be a string"},
		{textPath, `{"prompt": [1, null]}`, 400, "prompt", "must be a string"},
		{textPath, `{"prompt": ["a", ""]}`, 400, "prompt", "empty"},
		{textPath, `{"prompt": [1000]}`, 400, "prompt", "0 to 999"},
		{textPath, `{"prompt": "` + strings.Repeat("a b ", window) + `", "stream": true}`, 400, "", "reads 96 at most"},
		{textPath, `{"prompt": "a", "max_tokens": 97}`, 400, "max_tokens", "96 more or fewer"},
		{textPath, `{"prompt": "a", "max_tokens": -1}`, 400, "max_tokens", "0 or more"},
		{textPath, `{"prompt": "a", "max_tokens": "9"}`, 400, "max_tokens", "whole number"},
		{textPath, `{"prompt": "a", "temperature": 3}`, 400, "temperature", "0 to 2"},
		{textPath, `{"prompt": "a", "temprature": 1}`, 400, "temprature", "did you mean temperature"},
		{textPath, `{"prompt": "a", "logprobs": 21}`, 400, "logprobs", "0 to 20"},
		{textPath, `{"prompt": "a", "logit_bias": {"1000": 1}}`, 400, "logit_bias", "0 to 999"},
		{textPath, `{"prompt": "a", "stop": [""]}`, 400, "stop", "1 to 256 bytes"},
		{textPath, `{"prompt": "a", "suffix": "b"}`, 400, "suffix", "does not support"},
		{textPath, `{"prompt": "a", "best_of": 2}`, 400, "best_of", "does not rank"},
		{textPath, `{"prompt": ["a", "b"], "n": 5}`, 400, "n", "1 to 8"},
		{textPath, `{"prompt": "a", "stream_options": {"usage": true}}`, 400, "stream_options.usage", "include_usage"},
		{textPath, `{"prompt": "a", "model": "gpt"}`, 404, "model", "one, three, tiny, auto"},
		{textPath, strings.Repeat(" ", serve.MaxBody+1), 413, "", "4 MiB"},
		{textPath, "", 405, "", "use POST"},
		{chatPath, `{"messages": []}`, 400, "messages", "must be a list"},
		{chatPath, `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, 400, "messages", "only text"},
		{chatPath, `{"tools": [{"type": "function"}],` + hi + "}", 400, "tools", "does not support"},
		{chatPath, `{"response_format": {"type": "json_object"},` + hi + "}", 400, "response_format", "does not support"},
		{chatPath, `{"top_logprobs": 2,` + hi + "}", 400, "top_logprobs", "set logprobs"},
		{"/v1/models/gpt", "", 404, "model", "no model"},
		{"/v1/embeddings", "{}", 404, "", "/v1/completions"},
	} {
		status, answer := r.try(c.path, c.body)
		if e := gjson.Get(answer, "error"); status != c.status || e.Get("param").Str != c.param ||
			!strings.Contains(e.Get("message").Str, c.say) || e.Get("type").Str != "invalid_request_error" {
			t.Errorf("%.80s: status %d: %s", c.body, status, answer)
		}
	}

	request, _ := http.NewRequest(http.MethodGet, r.url+"/v1/models", nil)
	request.Host = "other.example"
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusForbidden {
		t.Errorf("a foreign Host got %s", response.Status)
	}
}
