// How kernels see a device.Tensor, and the sums that they share.
#pragma once
#include "warp.cuh"

// The elements that a thread moves at once: 8, or 1 for tensors that are not aligned to 16 bytes.
#ifndef WIDTH
#define WIDTH 8
#endif

// An unrolled loop, which keeps the arrays that it indexes in registers.
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

constexpr int BLOCK = 256;  // threads, in kernels that give each thread or warp a job of its own
constexpr float LOG2E = 1.4426950408889634f;
constexpr float LN2 = 0.6931471805599453f;

using bf16 = u16;

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
  INLINE T& operator[](int i) { return at[i]; }
  INLINE T operator[](int i) const { return at[i]; }
};

using Values = Vector<float, WIDTH>;
using Pairs = Vector<u32, 4>;  // eight bf16

INLINE float infinity() { return from_bits(0x7f800000u); }
INLINE float low(u32 pair) { return from_bits(pair << 16); }
INLINE float high(u32 pair) { return from_bits(pair & 0xffff0000u); }

INLINE Values load(const float* p) { return *(const Values*)p; }
INLINE void store(float* p, const Values& v) { *(Values*)p = v; }

#if WIDTH == 1
INLINE Values load(const bf16* p) { return {{low(*p)}}; }
INLINE void store(bf16* p, const Values& v) { *p = (bf16)pack(v[0], 0); }
#else
INLINE Values unpack(Pairs pairs) {
  Values v;
  EACH(i, 4) v[2 * i] = low(pairs[i]), v[2 * i + 1] = high(pairs[i]);
  return v;
}

INLINE Values load(const bf16* p) { return unpack(*(const Pairs*)p); }

INLINE void store(bf16* p, const Values& v) {
  Pairs pairs;
  EACH(i, 4) pairs[i] = pack(v[2 * i], v[2 * i + 1]);
  *(Pairs*)p = pairs;
}
#endif

template <class T>
struct Matrix {
  T* data;
  int stride;
  INLINE T* at(int row, int col) const { return data + (long long)row * stride + col; }
  INLINE Values get(int row, int col) const { return load(at(row, col)); }
  INLINE void set(int row, int col, const Values& v) const { store(at(row, col), v); }
};

using Narrow = Matrix<bf16>;
using Wide = Matrix<float>;
using Whole = Matrix<int>;

// A matrix whose type is known only at launch.
struct Either {
  void* data;
  int stride;
  int is_wide;
  INLINE Narrow narrow() const { return {(bf16*)data, stride}; }
  INLINE Wide wide() const { return {(float*)data, stride}; }
  INLINE float one(int row, int col) const { return is_wide ? *wide().at(row, col) : low(*narrow().at(row, col)); }
  INLINE Values get(int row, int col) const { return is_wide ? wide().get(row, col) : narrow().get(row, col); }
  INLINE void set(int row, int col, const Values& v) const { is_wide ? wide().set(row, col, v) : narrow().set(row, col, v); }
};

INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp() { return uniform(threadIdx.x / 32); }
INLINE int warp_in_grid() { return blockIdx.x * (BLOCK / 32) + warp(); }

struct Place {
  int row, col;
};

// Where this thread's Values lie when the grid covers a matrix. The last block runs past the last row.
INLINE Place place(int cols) {
  u32 thread = blockIdx.x * BLOCK + threadIdx.x, per_row = cols / WIDTH;
  return {int(thread / per_row), int(thread % per_row * WIDTH)};
}

// The sum over each run of neighbouring lanes, a power of two, given to all of them.
INLINE float lane_sum(float x, int lanes = 32) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) x += shuffle_xor(x, mask);
  return x;
}

INLINE float lane_max(float x, int lanes = 32) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) x = fmaxf(x, shuffle_xor(x, mask));
  return x;
}

INLINE float dot(const Values& a, const Values& b) {
  float sum = 0;
  EACH(i, WIDTH) sum += a[i] * b[i];
  return sum;
}

INLINE float fast_exp(float x) { return fast_exp2(x * LOG2E); }
INLINE float sigmoid(float x) { return fast_rcp(1 + fast_exp(-x)); }
INLINE float silu(float x) { return x * sigmoid(x); }

INLINE float silu_slope(float x) {
  float s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

// Pinned host memory through which kernels report; it mirrors signals in device.go.
struct Signals {
  volatile u32 ticks;
  volatile u32 bad_token;
};
