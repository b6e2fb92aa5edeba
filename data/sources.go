package data

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// source is one data file.
type source struct {
	name string    // as messages show it; its ending gives the format
	repo *hub.Repo // nil on the disk
	path string
}

func (s source) open(ctx context.Context) (hub.File, int64, error) {
	if s.repo == nil {
		return hub.OpenLocal(s.path)
	}
	file, size, err := s.repo.Open(ctx, s.path)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", s.name, err)
	}
	return file, size, nil
}

// version changes whenever the file may have. Tools can restore a file's time of modification
// but not its time of change, and the hash of its head covers file systems with coarse clocks.
func (s source) version(ctx context.Context) (string, error) {
	if s.repo != nil {
		version, err := s.repo.Version(ctx, s.path)
		if err != nil {
			return "", fmt.Errorf("%s: %w", s.name, err)
		}
		return version, nil
	}
	file, err := os.Open(s.path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var stat unix.Stat_t
	head, err := io.ReadAll(io.LimitReader(file, 16<<10))
	if err := errors.Join(err, unix.Fstat(int(file.Fd()), &stat)); err != nil {
		return "", fmt.Errorf("%s: %w", s.name, err)
	}
	return fmt.Sprintln(filepath.Base(s.path), stat.Ino, stat.Size, stat.Mtim, stat.Ctim, xxh3.Hash(head)), nil
}

// sources are the files of a run, in order.
type sources struct {
	files   []source
	ignored []string // found in a folder or by a glob, but not data
}

func findSources(ctx context.Context, o Options) (*sources, error) {
	if len(o.Sources) == 0 {
		return nil, errors.New("no data is named: give a file, a folder, a glob, a hub data set or pile")
	}
	s := &sources{}
	for _, name := range o.Sources {
		before := len(s.files)
		if err := s.add(ctx, name, o.Seed); err != nil {
			return nil, err
		}
		if len(s.files) == before {
			return nil, fmt.Errorf("%s holds no data files: their names must end in %s", name, records.Endings)
		}
	}
	return s, nil
}

// OnHub reports whether one of Options.Sources is to be read from the hub.
func OnHub(source string) bool {
	_, err := os.Stat(source)
	_, named := parseDataset(source)
	return source == "pile" || named && errors.Is(err, fs.ErrNotExist)
}

func (s *sources) add(ctx context.Context, name string, seed uint64) error {
	info, err := os.Stat(name)
	switch {
	case name == "pile": // a folder of that name is ./pile
		s.files = append(s.files, pile(seed)...)
		return nil
	case err == nil && info.IsDir():
		return s.addFolder(name)
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file, and data may be read more than once: save it to a file first", name)
	case err == nil && records.FormatOf(name) == records.Unknown:
		return fmt.Errorf("%s is of no known format: its name must end in %s", name, records.Endings)
	case err == nil:
		s.files = append(s.files, source{name: name, path: name})
		return nil
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if set, ok := parseDataset(name); ok {
		files, err := set.files(ctx)
		s.files = append(s.files, files...)
		return err
	}
	if !strings.ContainsAny(name, "*?[{") {
		return fmt.Errorf("there is no data file or folder %q: check the path, or give a hub data set as ORG/NAME", name)
	}
	return s.addGlob(name)
}

func (s *sources) addGlob(pattern string) error {
	paths, err := doublestar.FilepathGlob(pattern, doublestar.WithFilesOnly(), doublestar.WithFailOnIOErrors(), doublestar.WithNoHidden())
	if err != nil {
		return fmt.Errorf("the glob %q: %w", pattern, err)
	}
	if len(paths) == 0 {
		return fmt.Errorf("no file matches %q: check the path", pattern)
	}
	slices.Sort(paths)
	for _, path := range paths {
		s.addFound(path, records.FormatOf(path) != records.Unknown)
	}
	return nil
}

// addFolder takes the data files at any depth. Hidden files and folders are not the user's data.
func (s *sources) addFolder(root string) error {
	paths, err := doublestar.Glob(os.DirFS(root), "**", doublestar.WithFilesOnly(), doublestar.WithFailOnIOErrors(), doublestar.WithNoHidden())
	if err != nil {
		return fmt.Errorf("%s: %w", root, err)
	}
	slices.Sort(paths)
	for _, path := range paths {
		s.addFound(filepath.Join(root, path), isData(path))
	}
	return nil
}

func (s *sources) addFound(path string, isData bool) {
	if isData {
		s.files = append(s.files, source{name: path, path: path})
	} else {
		s.ignored = append(s.ignored, path)
	}
}

// isData tells the data in a folder from what describes it.
func isData(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	stem, _, _ := strings.Cut(name, ".")
	return records.FormatOf(name) != records.Unknown && filepath.Ext(name) != ".md" &&
		!slices.Contains([]string{"readme", "license", "dataset_info", "dataset_infos"}, stem)
}

func describeIgnored(paths []string) string {
	if len(paths) == 1 {
		return "left out " + paths[0] + ", which is not a data file"
	}
	return fmt.Sprintf("left out %s that are not data, such as %s", plural.Count(len(paths), "file"), paths[0])
}
