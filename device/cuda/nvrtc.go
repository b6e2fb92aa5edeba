//go:build cuda

package cuda

/*
#cgo LDFLAGS: -lnvrtc -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <nvrtc.h>

static const char* nvrtc_path(void) {
	Dl_info info;
	return dladdr(dlsym(RTLD_DEFAULT, "nvrtcVersion"), &info) ? info.dli_fname : "";
}
*/
import "C"

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"
)

func nvrtcError(result C.nvrtcResult) error {
	if result == C.NVRTC_SUCCESS {
		return nil
	}
	return fmt.Errorf("NVRTC: %s", C.GoString(C.nvrtcGetErrorString(result)))
}

func nvrtcVersion() (major, minor int) {
	var first, second C.int
	C.nvrtcVersion(&first, &second) // it fails only on a null pointer
	return int(first), int(second)
}

// loadBuiltins opens the library that lies beside NVRTC. NVRTC looks for it by name alone,
// which misses a toolkit outside the loader's path; if this fails, that search still runs.
var loadBuiltins = sync.OnceFunc(func() {
	major, minor := nvrtcVersion()
	name := fmt.Sprintf("libnvrtc-builtins.so.%d.%d", major, minor)
	var texts cStrings
	defer texts.free()
	C.dlopen(texts.add(filepath.Join(filepath.Dir(C.GoString(C.nvrtc_path())), name)), C.RTLD_NOW)
})

// cStrings owns copies of strings in C memory.
type cStrings []*C.char

func (s *cStrings) add(text string) *C.char {
	*s = append(*s, C.CString(text))
	return (*s)[len(*s)-1]
}

func (s *cStrings) free() {
	for _, text := range *s {
		C.free(unsafe.Pointer(text))
	}
}

// compile turns one of the files into a cubin; it may include the others. Any thread may call it.
func compile(name string, files map[string]string, options []string) (cubin []byte, log string, err error) {
	loadBuiltins()
	var main, names, headers, flags cStrings
	for _, owned := range []*cStrings{&main, &names, &headers, &flags} {
		defer owned.free()
	}
	for file, text := range files {
		if filepath.Ext(file) == ".cuh" {
			names.add(file)
			headers.add(text)
		}
	}
	for _, option := range options {
		flags.add(option)
	}

	var program C.nvrtcProgram
	err = nvrtcError(C.nvrtcCreateProgram(&program, main.add(files[name]), main.add(name), C.int(len(names)), &headers[0], &names[0]))
	if err != nil {
		return nil, "", err
	}
	defer C.nvrtcDestroyProgram(&program)
	err = nvrtcError(C.nvrtcCompileProgram(program, C.int(len(flags)), &flags[0]))
	log = programLog(program)
	if err != nil {
		return nil, log, err
	}
	var size C.size_t
	if err := nvrtcError(C.nvrtcGetCUBINSize(program, &size)); err != nil {
		return nil, log, err
	}
	cubin = make([]byte, size)
	return cubin, log, nvrtcError(C.nvrtcGetCUBIN(program, (*C.char)(unsafe.Pointer(unsafe.SliceData(cubin)))))
}

func programLog(program C.nvrtcProgram) string {
	var size C.size_t
	C.nvrtcGetProgramLogSize(program, &size)
	log := make([]byte, size+1)
	C.nvrtcGetProgramLog(program, (*C.char)(unsafe.Pointer(&log[0])))
	return strings.TrimRight(string(log), "\x00\n")
}
