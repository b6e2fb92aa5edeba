package serve

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/ndlora/ndl/internal/suggest"
)

const maxTop = 20

// request is what the two endpoints ask for.
type request struct {
	model   string
	prompts []prompt
	n       int
	job     Job // all but Adapter, Prompt and Variant

	stream, streamUsage          bool
	roles                        bool // a stream opens with each choice's role
	echo, logprobs, disagreement bool
}

type prompt struct {
	ids   []int32
	text  string // what is echoed, and what the router reads
	start int    // leading ids that are not in the text
}

// params maps each parameter of an endpoint to where its value goes.
type params map[string]any

// only marks a parameter that ndl lacks. It lists, in JSON, the values that ask for nothing.
type only []string

// params lists what both endpoints take, and sets the defaults.
func (q *request) params(own params) params {
	q.n, q.job.Sampling = 1, DefaultSampling()
	s := &q.job.Sampling
	all := params{
		"model": &q.model, "n": &q.n, "stream": &q.stream, "stop": (*oneOrMany[string])(&q.job.Stop),
		"stream_options": params{"include_usage": &q.streamUsage, "include_obfuscation": only{"false"}},
		"temperature":    &s.Temperature, "top_p": &s.TopP, "seed": &s.Seed, "logit_bias": &s.Bias,
		"presence_penalty": &s.PresencePenalty, "frequency_penalty": &s.FrequencyPenalty,
		"user": new(string), // a label, which changes no answer

		// These go beyond OpenAI's API.
		"top_k": &s.TopK, "min_p": &s.MinP, "repetition_penalty": &s.RepetitionPenalty,
		"ignore_eos": &q.job.IgnoreEOS, "disagreement": &q.disagreement,
	}
	maps.Copy(all, own)
	return all
}

// read stores an object's values, and refuses any that it has no place for. Null is as good as absent.
func (p params) read(object []byte, stem string) error {
	var values map[string]json.RawMessage
	if err := json.Unmarshal(object, &values); err != nil {
		return refuse(http.StatusBadRequest, "", "%sthe body must be a JSON object: %v", stem, err)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if string(values[key]) == "null" {
			continue
		}
		if err := p.store(stem, key, values[key]); err != nil {
			return err
		}
	}
	return nil
}

func (p params) store(stem, key string, value json.RawMessage) error {
	name := stem + key
	switch place := p[key].(type) {
	case nil:
		key = key[:min(len(key), 64)]
		return refuse(http.StatusBadRequest, "unknown_parameter", "ndl has no parameter %q here: leave it out, or did you mean %s?",
			stem+key, suggest.Nearest(key, slices.Sorted(maps.Keys(p)))).about(stem + key)
	case params:
		if value[0] != '{' {
			return invalid(name, "%s is %.40s: use an object", name, value)
		}
		return place.read(value, name+".")
	case only:
		var compact bytes.Buffer
		if json.Compact(&compact, value) != nil || !slices.Contains(place, compact.String()) {
			return refuse(http.StatusBadRequest, "unsupported_parameter", "ndl does not support %s = %.40s: leave it out", name, value).about(name)
		}
	default:
		if json.Unmarshal(value, place) != nil {
			return invalid(name, "%s is %.40s: use %s", name, value, expected(reflect.TypeOf(place)))
		}
	}
	return nil
}

func expected(t reflect.Type) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return map[reflect.Kind]string{
		reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Int64: "a signed 64-bit integer", reflect.Float64: "a number",
		reflect.String: "a string", reflect.Slice: "a string or a list of strings", reflect.Map: `an object (that of logit_bias is like {"13": -100})`,
	}[t.Kind()]
}

// setCounts takes the two numbers whose absence means something.
func (q *request) setCounts(maxTokens, top *int, topName string) error {
	if maxTokens != nil {
		if *maxTokens < 0 {
			return invalid("max_tokens", "max_tokens is %d: use 0 or more", *maxTokens)
		}
		q.job.MaxTokens, q.job.Fit = *maxTokens, false
	}
	q.job.Top = *cmp.Or(top, new(int))
	return within(topName, q.job.Top, 0, maxTop)
}

// oneOrMany is a list, which may also be given as its only member.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(text []byte) error {
	var one T
	if json.Unmarshal(text, &one) == nil {
		*l = []T{one}
		return nil
	}
	return json.Unmarshal(text, (*[]T)(l))
}
