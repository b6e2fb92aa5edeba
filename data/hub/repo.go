package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/renameio/v2"
)

const maxListing = 256 << 20

var (
	repoName   = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
	plainName  = regexp.MustCompile(`^\w[\w.-]*$`)
)

// Progress hears how far a long job has come. A total of 0 is unknown. A nil Progress is silent.
type Progress func(what string, done, total int64)

// Report calls p unless it is nil.
func (p Progress) Report(what string, done, total int64) {
	if p != nil {
		p(what, done, total)
	}
}

// IsName reports whether text has the form of a name on the hub, ORG/NAME.
func IsName(text string) bool { return repoName.MatchString(text) }

// Repo is one revision of a model or a data set. It is safe for concurrent use.
type Repo struct {
	client   *client
	kind     string // "models" or "datasets"
	name     string
	revision string
}

// Dataset names a data set at a branch, tag or commit; an empty revision is main.
func Dataset(name, revision string) *Repo { return newRepo("datasets", name, revision) }

func newRepo(kind, name, revision string) *Repo {
	return &Repo{newClient(), kind, name, cmp.Or(revision, "main")}
}

// folder is the repo's name in the cache.
func (r *Repo) folder() string { return r.kind + "--" + strings.ReplaceAll(r.name, "/", "--") }

func (r *Repo) path(parts ...string) string {
	return filepath.Join(r.client.cache, r.folder(), filepath.Join(parts...))
}

// commit is what the cache knows the revision to be, or empty. Once known it is asked for by
// name, so that all files are of one commit even if the branch moves.
func (r *Repo) commit() string {
	if commitHash.MatchString(r.revision) {
		return r.revision
	}
	text, _ := os.ReadFile(r.path("refs", r.revision))
	return plainName.FindString(strings.TrimSpace(string(text)))
}

func (r *Repo) pin(commit string) error {
	if r.commit() != "" {
		return nil
	}
	if !plainName.MatchString(commit) || !filepath.IsLocal(r.revision) {
		return fmt.Errorf("%s names no commit for %q: check HF_ENDPOINT", r.client.endpoint, r.revision)
	}
	return writeFile(r.path("refs", r.revision), []byte(commit))
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o666)
}

func (r *Repo) address(file string) string {
	prefix := "/"
	if r.kind == "datasets" {
		prefix = "/datasets/"
	}
	escaped := (&url.URL{Path: file}).EscapedPath()
	return r.client.endpoint + prefix + r.name + "/resolve/" + url.PathEscape(cmp.Or(r.commit(), r.revision)) + "/" + escaped
}

// cached gives the file's path if it has been downloaded.
func (r *Repo) cached(file string) (string, bool) {
	commit := r.commit()
	path := r.path("snapshots", commit, file)
	_, err := os.Stat(path)
	return path, commit != "" && err == nil
}

// Version names the content of a file: it changes when the content may have.
func (r *Repo) Version(ctx context.Context, file string) (string, error) {
	if r.commit() == "" {
		if _, err := r.describe(ctx, file); err != nil {
			return "", err
		}
	}
	return r.folder() + "/" + r.commit() + "/" + file, nil
}

// blob is what the hub says of a file.
type blob struct {
	etag string
	size int64
}

func (r *Repo) describe(ctx context.Context, file string) (blob, error) {
	if !filepath.IsLocal(file) {
		return blob{}, fmt.Errorf("the name %q leads out of the repository", file)
	}
	response, err := retry(ctx, r.client, func() (*http.Response, error) {
		ctx, cancel := context.WithTimeout(ctx, r.client.patience)
		defer cancel()
		return r.client.send(ctx, http.MethodHead, r.address(file), "")
	})
	if err != nil {
		return blob{}, err
	}
	response.Body.Close()
	header := response.Header
	etag := strings.Trim(strings.TrimPrefix(cmp.Or(firstHeader(response, "X-Linked-Etag"), header.Get("Etag")), "W/"), `"`)
	size, err := strconv.ParseInt(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 64)
	if err != nil || size < 0 || !plainName.MatchString(etag) {
		return blob{}, fmt.Errorf("%s gives no size and checksum: check HF_ENDPOINT", r.client.endpoint)
	}
	return blob{etag, size}, r.pin(firstHeader(response, "X-Repo-Commit"))
}

// listing is the part of the hub's description of a repo that List reads and keeps.
type listing struct {
	Commit string `json:"sha"`
	Files  []struct {
		Path string `json:"rfilename"`
	} `json:"siblings"`
}

// List gives the paths of the repo's files, sorted.
func (r *Repo) List(ctx context.Context) ([]string, error) {
	var list listing
	text, err := os.ReadFile(r.path(".listings", r.commit()+".json"))
	if err != nil || json.Unmarshal(text, &list) != nil {
		if list, err = r.fetchListing(ctx); err != nil {
			return nil, fmt.Errorf("listing %s: %w", r.name, err)
		}
	}
	paths := make([]string, len(list.Files))
	for i, file := range list.Files {
		paths[i] = file.Path
	}
	slices.Sort(paths)
	return paths, nil
}

func (r *Repo) fetchListing(ctx context.Context) (listing, error) {
	address := r.client.endpoint + "/api/" + r.kind + "/" + r.name + "/revision/" + url.PathEscape(cmp.Or(r.commit(), r.revision))
	list, err := retry(ctx, r.client, func() (list listing, err error) {
		ctx, cancel := context.WithTimeout(ctx, r.client.patience)
		defer cancel()
		response, err := r.client.send(ctx, http.MethodGet, address, "")
		if err != nil {
			return list, err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(io.LimitReader(response.Body, maxListing))
		if err != nil {
			return list, err
		}
		return list, backoff.Permanent(json.Unmarshal(text, &list))
	})
	if err == nil {
		err = r.pin(list.Commit)
	}
	if err != nil {
		return list, err
	}
	text, _ := json.Marshal(list)
	return list, writeFile(r.path(".listings", r.commit()+".json"), text)
}

// optional downloads a file that the repo may lack, and remembers when it does.
func (r *Repo) optional(ctx context.Context, file string, progress Progress) (found bool, err error) {
	if _, ok := r.cached(file); ok {
		return true, nil
	}
	marker := r.path(".no_exist", r.commit(), file)
	if _, err := os.Stat(marker); err == nil {
		return false, nil
	}
	_, err = r.Download(ctx, file, progress)
	if errors.Is(err, fs.ErrNotExist) {
		return false, writeFile(marker, nil)
	}
	return err == nil, err
}
