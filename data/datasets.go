package data

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/data/records"
)

const (
	pileName   = "monology/pile-uncopyrighted"
	pileShards = 30
	pileFiles  = 8 // how many of them a run reads
)

func pile(seed uint64) []source {
	paths := make([]string, pileFiles)
	for i := range paths {
		paths[i] = fmt.Sprintf("train/%02d.jsonl.zst", shuffled(i, pileShards, seed, -1))
	}
	slices.Sort(paths)
	return dataset{name: pileName}.sources(paths)
}

// dataset is a source on the hub, written ORG/NAME[@REVISION][:PART].
type dataset struct{ name, revision, part string }

// parseDataset leaves out what is more likely a mistyped path, such as data/train.jsonl.
func parseDataset(text string) (d dataset, ok bool) {
	d.name, d.part, _ = strings.Cut(text, ":")
	d.name, d.revision, _ = strings.Cut(d.name, "@")
	return d, hub.IsName(d.name) && records.FormatOf(d.name) == records.Unknown
}

func (d dataset) sources(paths []string) (files []source) {
	repo := hub.Dataset(d.name, d.revision)
	for _, path := range paths {
		files = append(files, source{d.name + ":" + path, repo, path})
	}
	return files
}

func (d dataset) files(ctx context.Context) ([]source, error) {
	paths, err := hub.Dataset(d.name, d.revision).List(ctx)
	if err != nil {
		return nil, fmt.Errorf("there is no data file or folder %q, and the hub gave no such data set: %w", d.name, err)
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return !isData(path) || strings.HasPrefix(path, ".") })
	if len(paths) == 0 && d.revision == "" { // the hub converts other formats
		d.revision = "refs/convert/parquet"
		return d.files(ctx)
	}
	paths, err = d.choose(paths)
	return d.sources(paths), err
}

var (
	trainSplit = regexp.MustCompile(`(?i)(^|[^a-z])train(ing)?([^a-z]|$)`)
	otherSplit = regexp.MustCompile(`(?i)(^|[^a-z])(test|testing|val|valid|validation|dev|eval)([^a-z]|$)`)
)

// choose takes the files that part matches. Where it is a folder or empty, it takes the training
// split there, and refuses to guess between subsets.
func (d dataset) choose(all []string) ([]string, error) {
	where := func(paths []string, keep func(string) bool) []string {
		return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !keep(path) })
	}
	if matched := where(all, func(p string) bool { return doublestar.MatchUnvalidated(d.part, p) }); len(matched) > 0 {
		return matched, nil
	}
	folder := strings.TrimPrefix(path.Clean(d.part)+"/", "./")
	within := where(all, func(p string) bool { return strings.HasPrefix(p, folder) })
	paths := where(within, func(p string) bool { return trainSplit.MatchString(p[len(folder):]) })
	if len(paths) == 0 {
		paths = where(within, func(p string) bool { return !otherSplit.MatchString(p[len(folder):]) })
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no training files under %q: name the files to use, as in %s:GLOB; it has %q", d.name, "/"+folder, d.name, all[:min(len(all), 10)])
	}
	var subsets []string
	for _, p := range paths {
		subset := folder
		if name, _, nested := strings.Cut(p[len(folder):], "/"); nested {
			subset += name
		}
		subsets = append(subsets, subset)
	}
	slices.Sort(subsets)
	if subsets = slices.Compact(subsets); len(subsets) > 1 {
		return nil, fmt.Errorf("%s has %d subsets, among them %q: choose one, as in %s:%s, or all with %s:'%s**'",
			d.name, len(subsets), subsets[:min(len(subsets), 10)], d.name, subsets[1], d.name, folder)
	}
	return paths, nil
}
