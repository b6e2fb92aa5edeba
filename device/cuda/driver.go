//go:build cuda

package cuda

/*
#cgo LDFLAGS: -lcuda
#include <stdlib.h>
#include <cuda.h>

// The array of pointers is built here because cgo refuses Go memory that holds Go pointers.
static CUresult launch(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned shared,
		CUstream stream, char* values, int* offsets, int count) {
	void* arguments[count];
	for (int i = 0; i < count; i++) arguments[i] = values + offsets[i];
	return cuLaunchKernel(f, x, y, z, threads, 1, 1, shared, stream, arguments, NULL);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"
)

// ErrSticky marks a failure after which this process cannot use the GPU again.
var ErrSticky = errors.New("the GPU's context is lost: start a new process")

// status is a failure of the driver.
type status int

const errOutOfMemory = status(C.CUDA_ERROR_OUT_OF_MEMORY)

func (s status) Error() string {
	var name, text *C.char
	if C.cuGetErrorName(C.CUresult(s), &name) != C.CUDA_SUCCESS || C.cuGetErrorString(C.CUresult(s), &text) != C.CUDA_SUCCESS {
		return fmt.Sprintf("CUDA error %d", int(s))
	}
	return fmt.Sprintf("%s (%s)", C.GoString(text), C.GoString(name))
}

// sticky holds the codes of which cuda.h says that the process must be relaunched, and those
// of damaged memory (214), a damaged link (220) and a failed assertion (710). They are
// numbers because older headers lack some of the names.
var sticky = map[status]bool{
	214: true, 220: true, 226: true, 700: true, 702: true, 710: true, 714: true, 715: true,
	716: true, 717: true, 718: true, 719: true, 721: true, 810: true, 911: true,
}

func check(result C.CUresult) error {
	switch s := status(result); {
	case result == C.CUDA_SUCCESS:
		return nil
	case sticky[s]:
		return fmt.Errorf("%w; %w", s, ErrSticky)
	default:
		return s
	}
}

// explain gives an error of package cu the driver's own words, and ErrSticky where it is due.
func explain(err error) error {
	if code := cu.Success; errors.As(err, &code) {
		return check(C.CUresult(code))
	}
	return err
}

// pinned is host memory that the GPU can reach while Go runs on. Release it with cu.MemFreeHost.
type pinned struct {
	host   unsafe.Pointer
	device address
}

func allocatePinned(bytes int) (pinned, error) {
	var host unsafe.Pointer
	if err := check(C.cuMemHostAlloc(&host, C.size_t(bytes), C.CU_MEMHOSTALLOC_DEVICEMAP)); err != nil {
		return pinned{}, err
	}
	var mapped C.CUdeviceptr
	err := check(C.cuMemHostGetDevicePointer(&mapped, host, 0))
	return pinned{host, address(mapped)}, err
}

// module is a cubin in the current context, until unload.
type module struct{ handle C.CUmodule }

func loadModule(cubin []byte) (module, error) {
	var m module
	err := check(C.cuModuleLoadData(&m.handle, unsafe.Pointer(&cubin[0])))
	return m, err
}

func (m module) unload() error { return check(C.cuModuleUnload(m.handle)) }

type function struct{ handle C.CUfunction }

// function finds a kernel and lets it have so many bytes of dynamic shared memory.
func (m module) function(name string, shared int) (function, error) {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	var f function
	if err := check(C.cuModuleGetFunction(&f.handle, m.handle, text)); err != nil || shared == 0 {
		return f, err
	}
	return f, check(C.cuFuncSetAttribute(f.handle, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(shared)))
}

func (f function) launch(g grid, stream cu.Stream, a *arguments) error {
	return check(C.launch(f.handle, C.uint(g.x), C.uint(g.y), C.uint(g.z), C.uint(g.threads), C.uint(g.shared),
		C.CUstream(handleOf(stream)), (*C.char)(unsafe.Pointer(&a.values[0])), (*C.int)(&a.offsets[0]), C.int(len(a.offsets))))
}

// graph is ready to launch, until destroy.
type graph struct{ handle C.CUgraphExec }

// captureGraph makes a graph of what queue puts on the stream, and runs none of it.
func captureGraph(stream cu.Stream, queue func()) (g graph, err error) {
	// In the default mode, an allocation on the thread of another GPU, or of NCCL, would fail.
	if err := check(C.cuStreamBeginCapture(C.CUstream(handleOf(stream)), C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); err != nil {
		return g, err
	}
	queue()
	var captured C.CUgraph
	if err := check(C.cuStreamEndCapture(C.CUstream(handleOf(stream)), &captured)); err != nil {
		return g, err
	}
	defer C.cuGraphDestroy(captured)
	err = check(C.cuGraphInstantiateWithFlags(&g.handle, captured, 0))
	return g, err
}

func (g graph) absent() bool { return g.handle == nil }

func (g graph) launch(stream cu.Stream) error {
	return check(C.cuGraphLaunch(g.handle, C.CUstream(handleOf(stream))))
}

// destroy lets a launch in flight end first.
func (g graph) destroy() error {
	if g.absent() {
		return nil
	}
	return check(C.cuGraphExecDestroy(g.handle))
}

func handleOf(stream cu.Stream) unsafe.Pointer { return unsafe.Pointer(stream.C()) }
