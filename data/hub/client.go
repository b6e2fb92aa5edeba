package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	maxTries     = 6
	maxRedirects = 10
)

var errOffline = errors.New("it is not in the cache, and HF_HUB_OFFLINE is set: unset it to download")

// client is the hub as the environment describes it.
type client struct {
	endpoint string
	token    string
	cache    string
	offline  bool
	tries    uint
	patience time.Duration // how long a connection may stay silent
}

func newClient() *client {
	user, _ := os.UserHomeDir()
	caches := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache"))
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(caches, "huggingface"))
	saved, _ := os.ReadFile(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	seconds, _ := strconv.Atoi(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"))
	return &client{
		endpoint: strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		token:    strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(saved))),
		cache:    cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub")),
		offline:  slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))),
		tries:    maxTries,
		patience: time.Duration(cmp.Or(seconds, 30)) * time.Second,
	}
}

// owns reports whether an address is the hub's own, and not its CDN's.
func (c *client) owns(address *url.URL) bool {
	endpoint, err := url.Parse(c.endpoint)
	return err == nil && address.Scheme == endpoint.Scheme && address.Host == endpoint.Host
}

// RoundTrip adds the token hop by hop. Set on the request, it would follow a redirect to a
// subdomain, which is where the CDN lives.
func (c *client) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.token != "" && c.owns(request.URL) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	return http.DefaultTransport.RoundTrip(request)
}

// redirect spares a HEAD request the CDN, once the hub has described the file.
func redirect(request *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects || request.Method == http.MethodHead && request.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse
	}
	return nil
}

// firstHeader looks through the redirects that led to a response, from the first on.
func firstHeader(response *http.Response, name string) (value string) {
	for ; response != nil; response = response.Request.Response {
		value = cmp.Or(response.Header.Get(name), value)
	}
	return value
}

// send makes one request, for the bytes in span if that is not empty. Its errors tell
// retry whether, and when, to try again.
func (c *client) send(ctx context.Context, method, address, span string) (*http.Response, error) {
	if c.offline {
		return nil, backoff.Permanent(errOffline)
	}
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, backoff.Permanent(err)
	}
	request.Header.Set("User-Agent", "ndl")
	request.Header.Set("Accept-Encoding", "identity") // sizes and offsets are those of the file
	if span != "" {
		request.Header.Set("Range", "bytes="+span)
	}
	response, err := (&http.Client{Transport: c, CheckRedirect: redirect}).Do(request)
	if err != nil {
		// Unwrapping drops the address, which after a redirect holds a signature.
		return nil, fmt.Errorf("cannot reach %s: %w", c.endpoint, errors.Unwrap(err))
	}
	if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	response.Body.Close()
	err = &refusal{status: response.StatusCode}
	if response.StatusCode == http.StatusTooManyRequests {
		if seconds, ok := requestedWait(response.Header); ok {
			return nil, fmt.Errorf("%w (%w)", err, backoff.RetryAfter(seconds))
		}
	} else if response.StatusCode < http.StatusInternalServerError {
		return nil, backoff.Permanent(err)
	}
	return nil, err
}

var rateLimitReset = regexp.MustCompile(`\bt\s*=\s*(\d+)`)

func requestedWait(header http.Header) (seconds int, ok bool) {
	text := header.Get("Retry-After")
	if match := rateLimitReset.FindStringSubmatch(header.Get("RateLimit")); match != nil {
		text = match[1]
	}
	seconds, err := strconv.Atoi(text)
	return seconds, err == nil
}

func retry[T any](ctx context.Context, c *client, try func() (T, error)) (T, error) {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier = firstPause, 2
	return backoff.Retry(ctx, try, backoff.WithBackOff(pauses), backoff.WithMaxTries(c.tries),
		backoff.WithNotify(func(err error, wait time.Duration) {
			if wait > 10*time.Second { // or it would look like a hang
				slog.Warn("waiting for the hub", "wait", wait, "cause", err)
			}
		}))
}

// firstPause is a variable so that tests need not wait.
var firstPause = 250 * time.Millisecond

// refusal is an HTTP status that the hub gave in place of a file.
type refusal struct{ status int }

func (r *refusal) Error() string {
	text := fmt.Sprintf("the hub answered %d %s", r.status, http.StatusText(r.status))
	switch r.status {
	case http.StatusUnauthorized, http.StatusForbidden: // also its answer to a name that it lacks
		return text + ": check the name; if it is private or gated, set HF_TOKEN to a token that has access"
	case http.StatusTooManyRequests:
		return text + ": try later, or set HF_TOKEN for a higher limit"
	}
	return text
}

func (r *refusal) Is(target error) bool {
	return target == fs.ErrNotExist && r.status == http.StatusNotFound
}
