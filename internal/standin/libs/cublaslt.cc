// cuBLASLt's stand-in: column-major products of bfloat16 matrices, summed in float32.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "standin.h"

#define CUBLAS(...) return standin::enter<cublasStatus_t>(__func__, [&] { __VA_ARGS__; })

namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE, kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

struct Handle {
  CUcontext context;
};

struct Operation {
  int32_t trans_a = CUBLAS_OP_N, trans_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;  // of D's type
};

struct Layout {
  cudaDataType type;
  int64_t rows, cols, ld;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  int size() const { return type == CUDA_R_32F ? 4 : 2; }
  size_t bytes() const { return ((batch - 1) * batch_stride + (cols - 1) * ld + rows) * size(); }
  int64_t at(int64_t matrix, int64_t row, int64_t col) const { return matrix * batch_stride + col * ld + row; }
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t alignment[4] = {256, 256, 256, 256};  // of A, B, C and D
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

// An algorithm takes full advantage of what the caller promised when it was chosen.
struct Algorithm {
  uint64_t problem, workspace;
  uint32_t alignment[4];
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

standin::Handles<Handle> handles;
standin::Handles<Operation> operations;
standin::Handles<Layout> layouts;
standin::Handles<Preference> preferences;

struct Problem {
  Operation op;
  Layout a, b, c, d;
  int64_t k;

  Problem(cublasLtHandle_t handle, const void* operation, const void* A, const void* B, const void* C, const void* D)
      : op(operations.get(operation, kInvalid)), a(layouts.get(A, kInvalid)), b(layouts.get(B, kInvalid)),
        c(layouts.get(C, kInvalid)), d(layouts.get(D, kInvalid)), k(op.trans_a ? a.rows : a.cols) {
    CUcontext context;
    cuCtxGetCurrent(&context);
    REQUIRE(handles.get(handle, CUBLAS_STATUS_NOT_INITIALIZED).context == context, kInvalid, "the handle is of another context");
    REQUIRE(a.type == CUDA_R_16BF && b.type == CUDA_R_16BF && c.type == d.type, kUnsupported, "A and B must be bf16, and C of D's type");
    REQUIRE((op.trans_a ? a.cols : a.rows) == d.rows && (op.trans_b ? b.rows : b.cols) == d.cols &&
                (op.trans_b ? b.cols : b.rows) == k && c.rows == d.rows && c.cols == d.cols,
            kInvalid, "the shapes do not fit: A %ld x %ld, B %ld x %ld, C %ld x %ld, D %ld x %ld", a.rows, a.cols, b.rows, b.cols,
            c.rows, c.cols, d.rows, d.cols);
    REQUIRE(a.batch == d.batch && b.batch == d.batch && c.batch == d.batch, kInvalid, "the batch counts differ");
    REQUIRE(op.epilogue == CUBLASLT_EPILOGUE_DEFAULT || (op.epilogue == CUBLASLT_EPILOGUE_BIAS && d.type == CUDA_R_16BF),
            kUnsupported, "the only epilogue is a bias, on bf16");
  }

  uint64_t fingerprint() const {
    uint64_t hash = op.trans_a + 2 * op.trans_b + 4 * op.epilogue;
    for (const Layout& l : {a, b, c, d}) {
      for (int64_t field : {int64_t(l.type), l.rows, l.cols, l.ld, int64_t(l.batch), l.batch_stride}) hash = hash * 0x100000001b3 + field;
    }
    return hash;
  }
};

float load(const void* matrix, cudaDataType type, int64_t i) {
  return type == CUDA_R_32F ? ((const float*)matrix)[i] : __builtin_bit_cast(float, uint32_t(((const uint16_t*)matrix)[i]) << 16);
}

void store(void* matrix, cudaDataType type, int64_t i, float x) {
  uint32_t bits = __builtin_bit_cast(uint32_t, x);
  if (type == CUDA_R_32F) ((float*)matrix)[i] = x;
  else ((uint16_t*)matrix)[i] = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void multiply(const Problem p, float alpha, const void* A, const void* B, float beta, const void* C, void* D) {
  constexpr int kRows = 64;  // of D at a time, whose sums stay in registers
  constexpr int kLanes = 16;
  using Vector = float __attribute__((vector_size(4 * kLanes), aligned(4)));
  std::vector<float> left(p.k * kRows), right(p.d.cols * p.k);
  for (int matrix = 0; matrix < p.d.batch; matrix++) {
    for (int64_t col = 0; col < p.d.cols; col++) {
      for (int64_t k = 0; k < p.k; k++) {
        right[col * p.k + k] = load(B, CUDA_R_16BF, p.op.trans_b ? p.b.at(matrix, col, k) : p.b.at(matrix, k, col));
      }
    }
    for (int64_t first = 0; first < p.d.rows; first += kRows) {
      int rows = std::min<int64_t>(kRows, p.d.rows - first);
      for (int64_t k = 0; k < p.k; k++) {
        for (int i = 0; i < rows; i++) {
          left[k * kRows + i] = load(A, CUDA_R_16BF, p.op.trans_a ? p.a.at(matrix, k, first + i) : p.a.at(matrix, first + i, k));
        }
      }
      for (int64_t col = 0; col < p.d.cols; col++) {
        Vector sums[kRows / kLanes] = {};
        for (int64_t k = 0; k < p.k; k++) {
          for (int v = 0; v < kRows / kLanes; v++) sums[v] += *(Vector*)&left[k * kRows + v * kLanes] * right[col * p.k + k];
        }
        float column[kRows];
        memcpy(column, sums, sizeof column);
        for (int i = 0; i < rows; i++) {
          float value = alpha * column[i];
          if (beta != 0) value += beta * load(C, p.c.type, p.c.at(matrix, first + i, col));
          if (p.op.epilogue == CUBLASLT_EPILOGUE_BIAS) value += load(p.op.bias, p.d.type, first + i);
          store(D, p.d.type, p.d.at(matrix, first + i, col), value);
        }
      }
    }
  }
}

// Whether two matrices have a byte in common. Columns of one may lie in the gaps of the other.
bool overlap(const void* x, const Layout& lx, const void* y, const Layout& ly) {
  intptr_t distance = intptr_t(y) - intptr_t(x), pitch = lx.ld * lx.size();
  if (distance >= intptr_t(lx.bytes()) || -distance >= intptr_t(ly.bytes())) return false;
  if (pitch != ly.ld * ly.size()) return true;
  intptr_t offset = (distance % pitch + pitch) % pitch;
  return offset < lx.rows * lx.size() || offset + ly.rows * ly.size() > pitch;
}

void touch(const void* matrix, const Layout& l, bool write) {
  for (int i = 0; i < l.batch; i++) {
    for (int64_t col = 0; col < l.cols; col++) standin::touch((const char*)matrix + l.at(i, 0, col) * l.size(), l.rows * l.size(), write);
  }
}

template <class T>
void assign(T& field, const void* value, size_t size) {
  REQUIRE(size == sizeof field, kInvalid, "the attribute has %zu bytes, not %zu", sizeof field, size);
  memcpy(&field, value, size);
}

// The driver's errors reach a caller of cuBLASLt as one status.
template <class Call>
auto driver(Call call) {
  try {
    return call();
  } catch (standin::Refusal& refusal) {
    refusal.code = CUBLAS_STATUS_EXECUTION_FAILED;
    throw;
  }
}

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusString(cublasStatus_t status) { return status ? "refused by cuBLASLt's stand-in" : "success"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  CUBLAS(*handle = (cublasLtHandle_t)handles.add(new Handle{driver([] { return &standin::current(); })}));
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { CUBLAS(handles.remove(handle, kInvalid)); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { CUBLAS(operations.remove(operation, kInvalid)); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { CUBLAS(layouts.remove(layout, kInvalid)); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { CUBLAS(preferences.remove(preference, kInvalid)); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute, cudaDataType_t scale) {
  CUBLAS({
    REQUIRE(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, kUnsupported, "sums and scales must be float32");
    *operation = (cublasLtMatmulDesc_t)operations.add(new Operation);
  });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  CUBLAS({
    Operation& op = operations.get(operation, kInvalid);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return assign(op.trans_a, value, size);
      case CUBLASLT_MATMUL_DESC_TRANSB: return assign(op.trans_b, value, size);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(op.epilogue, value, size);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(op.bias, value, size);
      default: standin::refuse(kUnsupported, "attribute %d has no stand-in", attribute);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows, uint64_t cols, int64_t ld) {
  CUBLAS({
    REQUIRE(type == CUDA_R_16BF || type == CUDA_R_32F, kUnsupported, "type %d has no stand-in", type);
    REQUIRE(rows && cols && ld >= int64_t(rows), kInvalid, "%lu x %lu with a leading dimension of %ld", rows, cols, ld);
    *layout = (cublasLtMatrixLayout_t)layouts.add(new Layout{type, int64_t(rows), int64_t(cols), ld});
  });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t size) {
  CUBLAS({
    Layout& l = layouts.get(layout, kInvalid);
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(l.batch, value, size);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(l.batch_stride, value, size);
      default: standin::refuse(kUnsupported, "attribute %d has no stand-in", attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  CUBLAS(*preference = (cublasLtMatmulPreference_t)preferences.add(new Preference));
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t size) {
  CUBLAS({
    Preference& p = preferences.get(preference, kInvalid);
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(p.workspace, value, size);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(p.reductions, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return assign(p.alignment[0], value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return assign(p.alignment[1], value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return assign(p.alignment[2], value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return assign(p.alignment[3], value, size);
      default: standin::refuse(kUnsupported, "attribute %d has no stand-in", attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                                              cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  CUBLAS({
    Problem problem(handle, operation, a, b, c, d);
    const Preference& p = preferences.get(preference, kInvalid);
    driver([] { standin::forbid_in_capture("a search for algorithms"); });  // CUDA 13.3's fails there
    REQUIRE(wanted > 0, kInvalid, "%d algorithms are wanted", wanted);
    *count = std::min(wanted, 2);
    for (int i = 0; i < *count; i++) {
      Algorithm algorithm{problem.fingerprint(), i ? 0 : std::min<uint64_t>(p.workspace, 4096), {}};
      std::copy_n(p.alignment, 4, algorithm.alignment);
      results[i] = {};
      results[i].workspaceSize = algorithm.workspace;
      memcpy(&results[i].algo, &algorithm, sizeof algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha_pointer, const void* A,
                              cublasLtMatrixLayout_t a, const void* B, cublasLtMatrixLayout_t b, const void* beta_pointer,
                              const void* C, cublasLtMatrixLayout_t c, void* D, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  CUBLAS({
    Problem p(handle, operation, a, b, c, d);
    CUctx_st& context = *driver([] { return &standin::current(); });
    float alpha = *(const float*)alpha_pointer, beta = *(const float*)beta_pointer;
    Algorithm algorithm{};
    if (chosen) memcpy(&algorithm, chosen, sizeof algorithm);
    REQUIRE(algorithm.problem == p.fingerprint(), kUnsupported, "the algorithm was not chosen for this problem");
    REQUIRE(workspace_bytes >= algorithm.workspace && uintptr_t(workspace) % 256 == 0, kInvalid, "the workspace is too small or misaligned");
    // Not every real algorithm has CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT. Here those for one column lack it.
    if (p.d.cols == 1 && beta != 0 && C != D) throw standin::Refusal{kUnsupported, ""};
    if (workspace_bytes) standin::check_range(context, workspace, workspace_bytes, false, kInvalid, "the workspace");

    const void* matrices[] = {A, B, C, D};
    const Layout* shapes[] = {&p.a, &p.b, &p.c, &p.d};
    const char* names[] = {"A", "B", "C", "D"};
    for (int i = 0; i < 4; i++) {
      if (i == 2 && beta == 0) continue;
      standin::check_range(context, matrices[i], shapes[i]->bytes(), false, kInvalid, names[i]);
      REQUIRE(uintptr_t(matrices[i]) % algorithm.alignment[i] == 0, kUnsupported, "%s at %p is not aligned to the %u bytes promised",
              names[i], matrices[i], algorithm.alignment[i]);
      bool in_place = i >= 2 && matrices[i] == D && shapes[i]->ld == p.d.ld && shapes[i]->batch_stride == p.d.batch_stride;
      REQUIRE(in_place || !overlap(matrices[i], *shapes[i], D, p.d), kInvalid, "%s overlaps D", names[i]);
    }
    if (p.op.epilogue == CUBLASLT_EPILOGUE_BIAS) standin::check_range(context, p.op.bias, p.d.rows * p.d.size(), false, kInvalid, "the bias");

    driver([&] {
      standin::launch(stream, [=, gpu = context.gpu] {
        touch(A, p.a, false), touch(B, p.b, false), touch(D, p.d, true);
        if (beta != 0) touch(C, p.c, false);
        standin::touch(workspace, workspace_bytes, true);
        standin::poison(workspace, algorithm.workspace);
        bool once = standin::fault("nan-once", gpu);
        if (once) standin::clear_faults();
        multiply(p, once || standin::fault("nan", gpu) ? NAN : alpha, A, B, beta, C, D);
      });
    });
  });
}
