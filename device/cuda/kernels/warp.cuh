// Everything that the kernels use beyond plain C++. The host side, which tests supply,
// gives the same names the meaning that the PTX manual gives these instructions.
// All 32 lanes of a warp must reach a shuffle, mma, load_matrices or sync_warp together.
#pragma once

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__

#ifdef __CUDA_ARCH__

// The block's dynamic shared memory, aligned to 128 bytes.
INLINE char* dynamic_shared() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

INLINE void sync_warp() { __syncwarp(); }

// The value that lane (this lane ^ mask) passes.
INLINE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
INLINE int shuffle_xor(int value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// A value that all lanes share. Knowing so, the compiler branches on it freely and keeps it out of their registers.
INLINE int uniform(int value) { return __shfl_sync(~0u, value, 0); }

// threadIdx.x, read anew. What follows from it is then not lifted out of loops, where it would hold registers.
INLINE u32 fresh_thread() {
  u32 thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// c [16, 8] += a [16, 16] · b [16, 8], from bf16 pairs.
INLINE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

INLINE u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }

// Four 8 x 8 matrices of 16-bit elements from shared memory. Lane 8i + r names row r of matrix i.
INLINE void load_matrices(u32 (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// The same, with each matrix transposed.
INLINE void load_matrices_trans(u32 (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// Starts to copy 16 aligned bytes from global to shared memory. Unless valid, it reads nothing and writes zeros.
INLINE void copy_async(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
               : "memory");
}

// Closes this thread's group of copies, which may be empty.
INLINE void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the PENDING latest groups of this thread are in flight.
template <int PENDING>
INLINE void copy_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Two values rounded to bf16, ties to even, with low in the lower 16 bits.
INLINE u32 pack(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE float from_bits(u32 bits) { return __uint_as_float(bits); }

// Approximations good to about 2⁻²², which take subnormal numbers for zero.
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float fast_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float fast_rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Also built in, and so also needed of the host: sqrtf, fmaxf, fminf, and min and max of ints.

#else
#include "warp_host.h"
INLINE int uniform(int value) { return value; }
INLINE u32 fresh_thread() { return threadIdx.x; }
#endif
