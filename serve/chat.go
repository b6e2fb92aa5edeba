package serve

import (
	"cmp"
	"strings"

	"github.com/ndlora/ndl/data/chat"
	"github.com/tidwall/gjson"
)

// chats is POST /v1/chat/completions.
type chats struct{}

func (chats) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (chats) parse(s *Server, body []byte) (*request, error) {
	var (
		conversation                 chat.Conversation
		maxTokens, oldMaxTokens, top *int
	)
	// The default is moderate because a reply reserves its room in the cache when it starts.
	q := &request{job: Job{MaxTokens: 1024, Fit: true}, roles: true}
	err := q.params(params{
		"messages": &conversation.Messages, "chat_template_kwargs": &conversation.Variables,
		"max_completion_tokens": &maxTokens, "max_tokens": &oldMaxTokens, "logprobs": &q.logprobs, "top_logprobs": &top,

		"metadata": new(map[string]string), "safety_identifier": new(string), "prompt_cache_key": new(string), // labels, as user is

		"tools": only{"[]"}, "tool_choice": only{`"none"`, `"auto"`}, "parallel_tool_calls": only{"true", "false"},
		"functions": only{"[]"}, "function_call": only{`"none"`}, "response_format": only{`{"type":"text"}`},
		"modalities": only{`["text"]`}, "store": only{"false"}, "service_tier": only{`"auto"`, `"default"`},
		"audio": only{}, "prediction": only{}, "reasoning_effort": only{}, "verbosity": only{}, "web_search_options": only{},
	}).read(body, "")
	if err == nil {
		err = q.setCounts(cmp.Or(maxTokens, oldMaxTokens), top, "top_logprobs")
	}
	if err != nil {
		return nil, err
	}
	if q.job.Top > 0 && !q.logprobs {
		return nil, invalid("top_logprobs", "top_logprobs is set, but logprobs is not: set logprobs to true")
	}
	ids, err := s.generator.EncodeChat(conversation)
	if err != nil {
		return nil, invalid("messages", "%v", err)
	}
	q.prompts = []prompt{{ids: ids, text: lastQuestion(conversation)}}
	return q, nil
}

// lastQuestion is the text of the user's last message.
func lastQuestion(c chat.Conversation) string {
	var lines []string
	for _, content := range gjson.GetBytes(c.Messages, `#(role=="user")#.content|@reverse|0`).Array() {
		lines = append(lines, cmp.Or(content.Str, content.Get("text").Str))
	}
	return strings.Join(lines, "\n")
}

type chatMessage struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content"`
}

type chatLogprobs struct {
	Content []chatToken `json:"content"`
}

type chatToken struct {
	Token   string      `json:"token"`
	Logprob float32     `json:"logprob"`
	Bytes   []int       `json:"bytes"`
	Top     []chatToken `json:"top_logprobs,omitzero"`
}

func newChatToken(c candidate) chatToken {
	t := chatToken{Token: spell(c.bytes), Logprob: c.logProb, Bytes: make([]int, len(c.bytes))}
	for i := range t.Bytes {
		t.Bytes[i] = int(c.bytes[i])
	}
	return t
}

func (chats) render(q *request, p part) any {
	choice := struct {
		choiceHead
		Message  *chatMessage  `json:"message,omitempty"`
		Delta    *chatMessage  `json:"delta,omitempty"`
		Logprobs *chatLogprobs `json:"logprobs"`
	}{choiceHead: p.head(q)}
	message := &chatMessage{Content: p.text}
	if p.opening || !q.stream {
		message.Role = "assistant"
	}
	if q.stream {
		choice.Delta = message
	} else {
		choice.Message = message
	}
	if q.logprobs {
		choice.Logprobs = &chatLogprobs{Content: []chatToken{}}
		for _, t := range p.tokens {
			entry := newChatToken(t.candidate)
			entry.Top = []chatToken{}
			for _, other := range t.top {
				entry.Top = append(entry.Top, newChatToken(other))
			}
			choice.Logprobs.Content = append(choice.Logprobs.Content, entry)
		}
	}
	return choice
}
