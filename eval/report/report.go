package report

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/eval/results"
)

// Report is all that can be said of a folder of results.
type Report struct {
	Title   string
	Tables  []Table
	Figures map[string][]Figure // by the name of the table that they go with
	Omitted []string            // the analyses that the results do not allow, and why
}

// Build analyses the results in or under dir. baseline is as for compare.Runs.
func Build(dir, baseline string) (*Report, error) {
	path, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	r := &Report{Title: "Results of " + filepath.Base(path), Figures: map[string][]Figure{}}
	experiments, err := results.FindCorruptions(dir)
	if err != nil {
		return nil, err
	}
	var appendix []Table
	runs, err := results.Find(dir)
	if err == nil {
		appendix, err = r.addRuns(runs, baseline)
	}
	if err != nil && (len(experiments) == 0 || !errors.Is(err, results.ErrNone)) {
		return nil, err
	}
	corruption, err := Corruption(experiments...)
	if err != nil {
		return nil, err
	}
	r.Tables = slices.DeleteFunc(slices.Concat(r.Tables, []Table{corruption}, appendix), func(t Table) bool { return len(t.Rows) == 0 })
	return r, nil
}

// addRuns adds the findings, and returns the tables that are for look-up.
func (r *Report) addRuns(runs []*results.Run, baseline string) (appendix []Table, err error) {
	c, err := compare.Runs(runs, baseline)
	if err != nil {
		return nil, err
	}
	r.Tables, r.Figures["changes"] = Comparison(c), gainFigures(c)
	if fit, err := compare.Fit(runs, nil); err != nil {
		r.Omitted = append(r.Omitted, fmt.Sprintf("The theory is not fitted: %v.", err))
	} else {
		r.Tables = append(r.Tables, Theory(fit)...)
		r.Figures["points"], r.Figures["trends"] = []Figure{boundFigure(fit)}, trendFigures(fit)
	}
	if routing, err := compare.Route(runs, compare.RouteSeed); err != nil {
		r.Omitted = append(r.Omitted, fmt.Sprintf("The router is not refitted: %v.", err))
	} else {
		r.Tables = append(r.Tables, Routing(routing))
	}
	if i := slices.IndexFunc(runs, func(r *results.Run) bool { return r.Streams() > 1 }); i >= 0 {
		variants, err := cost.Variants(runs[i].Config, cost.PaperStreams, runs[i].Settings.SeqLen)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", runs[i].Dir, err)
		}
		appendix = Cost(variants)
	}
	return append(appendix, details(c), replies(c)), nil
}

//go:embed page.html
var pageSource string

// Page is the name of the HTML page.
const Page = "report.html"

// marker lists the files of a folder's report, which the next one replaces or, if they are stale, removes.
const marker = ".ndl-report"

// Write saves report.html, report.md and a CSV file for each table into a folder.
// It replaces an earlier report, and no other file.
func (r *Report) Write(dir string) error {
	files, err := r.render()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	present, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	listed, _ := os.ReadFile(filepath.Join(dir, marker)) // without a list, no file is ours
	var stale []string
	for _, entry := range present {
		name := entry.Name()
		switch ours := slices.Contains(strings.Fields(string(listed)), name); {
		case ours && files[name] == nil:
			stale = append(stale, name)
		case !ours && files[name] != nil:
			return fmt.Errorf("%s was not written by ndl report: move it, or use another --out", filepath.Join(dir, name))
		}
	}
	for _, name := range stale {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	names := slices.Sorted(maps.Keys(files))
	files[marker] = []byte(strings.Join(names, "\n") + "\n")
	for _, name := range append([]string{marker}, names...) {
		if err := renameio.WriteFile(filepath.Join(dir, name), files[name], 0o644, renameio.WithTempDir(dir)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Report) render() (map[string][]byte, error) {
	var page, markdown bytes.Buffer
	err := template.Must(template.New(Page).Funcs(template.FuncMap{
		"image": func(svg []byte) template.URL {
			return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg))
		},
	}).Parse(pageSource)).Execute(&page, r)

	fmt.Fprintf(&markdown, "# %s\n", markdownText(r.Title))
	for _, reason := range r.Omitted {
		fmt.Fprintf(&markdown, "\n%s\n", markdownText(reason))
	}
	files := map[string][]byte{Page: page.Bytes()}
	for _, t := range r.Tables {
		var csv bytes.Buffer
		err = errors.Join(err, t.writeCSV(&csv))
		files[t.Name+".csv"] = csv.Bytes()
		t.writeMarkdown(&markdown)
	}
	files["report.md"] = markdown.Bytes()
	return files, err
}
