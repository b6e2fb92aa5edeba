//go:build cuda

package nccl

// #cgo LDFLAGS: -ldl
// #include "binding.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// oldest is the release whose configuration binding.c passes.
const oldest = 2_17_00

// Version loads the library and returns its release, such as 2.30.7.
func Version() (string, error) { return load() }

var load = sync.OnceValues(func() (string, error) {
	// The variable overrides a communicator's configuration, and a blocking one cannot be aborted.
	if value := os.Getenv("NCCL_COMM_BLOCKING"); value != "" && value != "0" {
		return "", fmt.Errorf("NCCL_COMM_BLOCKING=%s would let one lost worker hang the others: unset it", value)
	}
	runtime.LockOSThread() // the reason for a failure belongs to the thread
	defer runtime.UnlockOSThread()
	if reason := C.bindLoad(); reason != nil {
		return "", fmt.Errorf("several GPUs need NCCL (%s): install it and name its folder in LD_LIBRARY_PATH", C.GoString(reason))
	}
	var code C.int
	if err := check(C.bindGetVersion(&code)); err != nil {
		return "", err
	}
	version := fmt.Sprintf("%d.%d.%d", code/10000, code/100%100, code%100)
	if code < oldest {
		return "", fmt.Errorf("NCCL %s is too old: install 2.17 or later", version)
	}
	return version, nil
})

// NewID makes the identity of one group. The calling process must become its rank 0.
func NewID() ([]byte, error) {
	if _, err := load(); err != nil {
		return nil, err
	}
	var id C.ncclUniqueId
	if err := check(C.bindGetUniqueId(&id)); err != nil {
		return nil, err
	}
	return C.GoBytes(unsafe.Pointer(&id), C.sizeof_ncclUniqueId), nil
}

// check turns a result into an error. A call that is still in progress has not failed.
func check(result C.int) error {
	if result == C.ncclSuccess || result == C.ncclInProgress {
		return nil
	}
	text := C.GoString(C.bindGetErrorString(result))
	if detail := strings.TrimSpace(C.GoString(C.bindGetLastError())); detail != "" {
		text += ": " + detail
	}
	return &failure{text: text, result: result}
}

type failure struct {
	text   string
	result C.int
}

func (f *failure) Error() string { return "NCCL: " + f.text }

// is reports whether err comes from this result of NCCL's.
func is(err error, result C.int) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.result == result
}
