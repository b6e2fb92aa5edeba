//go:build cuda

package cuda

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"sync"
)

//go:embed kernels/*.cu kernels/*.cuh
var embedded embed.FS

// sources holds the text of each file in kernels/.
var sources = sync.OnceValue(func() map[string]string {
	files := map[string]string{}
	names, _ := fs.Glob(embedded, "kernels/*")
	for _, name := range names {
		text, _ := embedded.ReadFile(name)
		files[path.Base(name)] = string(text)
	}
	return files
})

// program is a file of kernels with the constants that it is compiled for.
type program struct {
	file      string
	constants [2]constant
}

type constant struct {
	name  string
	value int
}

// vectorized is a program whose threads move width elements at once.
func vectorized(file string, width int) program {
	return program{file, [2]constant{{"WIDTH", width}}}
}

func (p program) options(arch int) []string {
	// sm_, not compute_: a cubin loads under any driver of the same major version, and PTX may not.
	options := []string{fmt.Sprintf("--gpu-architecture=sm_%d", arch), "--std=c++17"}
	for _, c := range p.constants {
		if c.name != "" {
			options = append(options, fmt.Sprintf("-D%s=%d", c.name, c.value))
		}
	}
	return options
}

func (p program) cubin(arch int) ([]byte, error) {
	major, minor := nvrtcVersion()
	options := p.options(arch)
	return remember(fmt.Sprint(major, minor, p.file, options, sources()), ".cubin", func() ([]byte, error) {
		cubin, log, err := compile(p.file, sources(), options)
		if err != nil {
			return nil, fmt.Errorf("compiling %s for sm_%d with CUDA %d.%d (a GPU newer than the toolkit needs a newer toolkit): %w\n%s",
				p.file, arch, major, minor, err, log)
		}
		return cubin, nil
	})
}

// kernel is a function of a program.
type kernel struct {
	program
	name string
}

// function loads a kernel on its first use. It always takes the same dynamic shared memory.
func (d *Device) function(k kernel, shared int) (function, error) {
	if f, ok := d.functions[k]; ok {
		return f, nil
	}
	if err := d.wait(); err != nil {
		return function{}, err
	}
	m, ok := d.modules[k.program]
	if !ok {
		cubin, err := k.cubin(d.arch)
		if err != nil {
			return function{}, err
		}
		if m, err = loadModule(cubin); err != nil {
			return function{}, err
		}
		d.modules[k.program] = m
		d.undo = append(d.undo, m.unload)
	}
	f, err := m.function(k.name, shared)
	if err == nil {
		d.functions[k] = f
	}
	return f, err
}
