// The host's side of device/cuda/kernels/warp.cuh, and as much of CUDA C++ as the kernels use.
#pragma once

#include "kernel.h"

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
// A host thread runs one block at a time, so a module's thread-local storage is its static shared memory.
#define __shared__ static thread_local
// Unlike the keyword, the attribute may follow __shared__.
#define alignas(bytes) __attribute__((aligned(bytes)))

#define threadIdx (standin::Dim3{standin::thread_index(), 0, 0})
#define blockIdx standin::block_index()
#define blockDim standin::block_size()
#define gridDim standin::grid_size()
#define __syncthreads standin::sync_block

using standin::copy_async;
using standin::copy_commit;
using standin::dynamic_shared;
using standin::sync_warp;

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }

inline float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline int shuffle_xor(int value, int mask) { return standin::shuffle_xor(value, mask); }
inline float shuffle_xor(float value, int mask) {
  return from_bits(standin::shuffle_xor(__builtin_bit_cast(unsigned, value), mask));
}

__forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  standin::Floats product = standin::multiply(standin::Words{a[0], a[1], a[2], a[3]}, b0, b1);
  c[0] += product[0], c[1] += product[1], c[2] += product[2], c[3] += product[3];
}

__forceinline__ void load_matrices(unsigned (&m)[4], const void* row, bool transposed = false) {
  standin::Words words = standin::load_matrices(row, transposed);
  m[0] = words[0], m[1] = words[1], m[2] = words[2], m[3] = words[3];
}

__forceinline__ void load_matrices_trans(unsigned (&m)[4], const void* row) { load_matrices(m, row, true); }

template <int PENDING>
void copy_wait() {
  standin::copy_wait(PENDING);
}

namespace standin {

inline unsigned to_bf16(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float flush(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

template <class... Parameters>
struct Signature {
  static constexpr unsigned sizes[] = {sizeof(Parameters)..., 0};

  template <auto kernel, int... I>
  [[gnu::no_sanitize_thread]] static void call(void* const* arguments) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
  }
};

template <auto kernel, class... Parameters>
constexpr Kernel describe(void (*)(Parameters...), int max_threads, int /* min_blocks */ = 0) {
  using S = Signature<Parameters...>;
  return {max_threads, sizeof...(Parameters), S::sizes, S::template call<kernel, __integer_pack(int(sizeof...(Parameters)))...>};
}

}  // namespace standin

inline unsigned pack(float low, float high) { return standin::to_bf16(low) | standin::to_bf16(high) << 16; }

inline float fast_exp2(float x) { return standin::flush(__builtin_exp2f(x)); }
inline float fast_log2(float x) { return __builtin_log2f(standin::flush(x)); }
inline float fast_rsqrt(float x) { return 1 / sqrtf(standin::flush(x)); }
inline float fast_rcp(float x) { return standin::flush(1 / standin::flush(x)); }
