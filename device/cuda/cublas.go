//go:build cuda

package cuda

/*
#cgo LDFLAGS: -lcublasLt
#include <stdint.h>
#include <cublasLt.h>

// Device addresses cross as integers, so that Go never takes one for a pointer.
static cublasStatus_t matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t op, cublasLtMatrixLayout_t* layouts,
		uintptr_t* at, float alpha, float beta, cublasLtMatmulAlgo_t* algorithm, uintptr_t workspace, size_t bytes, void* stream) {
	return cublasLtMatmul(handle, op, &alpha, (void*)at[0], layouts[0], (void*)at[1], layouts[1],
		&beta, (void*)at[2], layouts[2], (void*)at[3], layouts[3], algorithm, (void*)workspace, bytes, stream);
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/ndlora/ndl/device"
)

// workspaceBytes is what NVIDIA asks for on Hopper; older GPUs need less.
const workspaceBytes = 32 << 20

var errNotSupported = errors.New("cuBLASLt does not support this product")

func blasError(result C.cublasStatus_t) error {
	switch result {
	case C.CUBLAS_STATUS_SUCCESS:
		return nil
	case C.CUBLAS_STATUS_NOT_SUPPORTED:
		return errNotSupported
	}
	return fmt.Errorf("cuBLASLt: %s", C.GoString(C.cublasLtGetStatusString(result)))
}

// blas is cuBLASLt in the current context, until close.
type blas struct{ handle C.cublasLtHandle_t }

func (b *blas) open() error { return blasError(C.cublasLtCreate(&b.handle)) }

func (b *blas) close() error { return blasError(C.cublasLtDestroy(b.handle)) }

func blasVersion() int { return int(C.cublasLtGetVersion()) }

// layout is one column-major matrix of a batch, whose members follow each other.
type layout struct {
	element          device.Type
	rows, cols, lead int
	alignment        int // of every member, in bytes
}

// problem is D = alpha · op(A) op(B) + beta · C + bias, less the addresses.
type problem struct {
	matrices       [4]layout // A, B, C and D
	batch          int
	transA, transB bool
	biased         bool
}

// operands complete a problem.
type operands struct {
	matrices    [4]address
	bias        address
	alpha, beta float32
}

// plan is a problem made ready to run, until destroy.
type plan struct {
	op         C.cublasLtMatmulDesc_t
	layouts    [4]C.cublasLtMatrixLayout_t
	algorithms []C.cublasLtMatmulAlgo_t // the likeliest to be fast comes first
}

// routine is what picks one of cuBLASLt's kernels.
type routine struct {
	algorithm              C.cublasLtMatmulAlgo_t
	transA, transB, biased bool
	output                 device.Type
}

// plan finds from one to wanted algorithms. It needs a bias only to see its alignment.
func (b *blas) plan(p problem, bias address, wanted int) (*plan, error) {
	made := &plan{}
	err := made.describe(p, bias)
	if err == nil {
		err = b.findAlgorithms(made, p, wanted)
	}
	if err != nil {
		made.destroy()
		return nil, err
	}
	return made, nil
}

func (p *plan) describe(problem problem, bias address) error {
	if err := blasError(C.cublasLtMatmulDescCreate(&p.op, C.CUBLAS_COMPUTE_32F, C.CUDA_R_32F)); err != nil {
		return err
	}
	operation := map[bool]int32{false: C.CUBLAS_OP_N, true: C.CUBLAS_OP_T}
	err := cmp.Or(
		setOp(p.op, C.CUBLASLT_MATMUL_DESC_TRANSA, operation[problem.transA]),
		setOp(p.op, C.CUBLASLT_MATMUL_DESC_TRANSB, operation[problem.transB]))
	if problem.biased {
		err = cmp.Or(err,
			setOp(p.op, C.CUBLASLT_MATMUL_DESC_EPILOGUE, uint32(C.CUBLASLT_EPILOGUE_BIAS)),
			setOp(p.op, C.CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias))
	}
	element := map[device.Type]C.cudaDataType{device.F32: C.CUDA_R_32F, device.BF16: C.CUDA_R_16BF}
	for i, m := range problem.matrices {
		var made C.cublasLtMatrixLayout_t
		if err := blasError(C.cublasLtMatrixLayoutCreate(&made, element[m.element], C.uint64_t(m.rows), C.uint64_t(m.cols), C.int64_t(m.lead))); err != nil {
			return err
		}
		p.layouts[i] = made
		if problem.batch > 1 {
			err = cmp.Or(err,
				setLayout(made, C.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32(problem.batch)),
				setLayout(made, C.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64(m.cols*m.lead)))
		}
	}
	return err
}

func (b *blas) findAlgorithms(p *plan, problem problem, wanted int) error {
	var wishes C.cublasLtMatmulPreference_t
	if err := blasError(C.cublasLtMatmulPreferenceCreate(&wishes)); err != nil {
		return err
	}
	defer C.cublasLtMatmulPreferenceDestroy(wishes)
	err := cmp.Or(
		setWish(wishes, C.CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64(workspaceBytes)),
		// The other schemes round the parts of a split sum to bf16.
		setWish(wishes, C.CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32(C.CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)),
		setWish(wishes, C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32(problem.matrices[0].alignment)),
		setWish(wishes, C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32(problem.matrices[1].alignment)),
		setWish(wishes, C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32(problem.matrices[2].alignment)),
		setWish(wishes, C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32(problem.matrices[3].alignment)))
	if err != nil {
		return err
	}
	results := make([]C.cublasLtMatmulHeuristicResult_t, wanted)
	var found C.int
	err = blasError(C.cublasLtMatmulAlgoGetHeuristic(b.handle, p.op, p.layouts[0], p.layouts[1], p.layouts[2], p.layouts[3],
		wishes, C.int(wanted), &results[0], &found))
	if err != nil {
		return err
	}
	for _, result := range results[:found] {
		if result.state == C.CUBLAS_STATUS_SUCCESS {
			p.algorithms = append(p.algorithms, result.algo)
		}
	}
	if len(p.algorithms) == 0 {
		return errNotSupported
	}
	return nil
}

func (b *blas) multiply(p *plan, algorithm int, o operands, on *lane) error {
	if o.bias != 0 {
		if err := setOp(p.op, C.CUBLASLT_MATMUL_DESC_BIAS_POINTER, o.bias); err != nil {
			return err
		}
	}
	layouts, at := p.layouts, o.matrices
	return blasError(C.matmul(b.handle, p.op, &layouts[0], (*C.uintptr_t)(unsafe.Pointer(&at)), C.float(o.alpha), C.float(o.beta),
		&p.algorithms[algorithm], C.uintptr_t(on.workspace), workspaceBytes, handleOf(on.stream)))
}

func (p *plan) destroy() {
	for _, made := range p.layouts {
		if made != nil {
			C.cublasLtMatrixLayoutDestroy(made)
		}
	}
	if p.op != nil {
		C.cublasLtMatmulDescDestroy(p.op)
	}
}

func setOp[T any](op C.cublasLtMatmulDesc_t, attribute C.cublasLtMatmulDescAttributes_t, value T) error {
	return blasError(C.cublasLtMatmulDescSetAttribute(op, attribute, unsafe.Pointer(&value), C.size_t(unsafe.Sizeof(value))))
}

func setLayout[T any](m C.cublasLtMatrixLayout_t, attribute C.cublasLtMatrixLayoutAttribute_t, value T) error {
	return blasError(C.cublasLtMatrixLayoutSetAttribute(m, attribute, unsafe.Pointer(&value), C.size_t(unsafe.Sizeof(value))))
}

func setWish[T any](p C.cublasLtMatmulPreference_t, attribute C.cublasLtMatmulPreferenceAttributes_t, value T) error {
	return blasError(C.cublasLtMatmulPreferenceSetAttribute(p, attribute, unsafe.Pointer(&value), C.size_t(unsafe.Sizeof(value))))
}
