// The boundary between a kernel that was compiled for the host and the driver that runs it.
// It includes nothing, so that kernels compile quickly and see no more than NVRTC gives them.
#pragma once

namespace standin {

struct Dim3 {
  unsigned x, y, z;
};

// Fragments travel by value, so that a kernel's registers need no address and no checks.
using Words = unsigned __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

// Each kernel NAME of a module has one of these, named standin_NAME.
struct Kernel {
  int max_threads;
  int parameters;
  const unsigned* sizes;
  void (*call)(void* const* arguments);
};

// These are constant for a thread, which is all that the compiler sees of a kernel.
[[gnu::const]] unsigned thread_index();
[[gnu::const]] Dim3 block_index();
[[gnu::const]] Dim3 block_size();
[[gnu::const]] Dim3 grid_size();
[[gnu::const]] char* dynamic_shared();

void sync_block();
void sync_warp();
unsigned shuffle_xor(unsigned value, int mask);
Floats multiply(Words a, unsigned b0, unsigned b1);
Words load_matrices(const void* row, bool transposed);
void copy_async(void* shared, const void* global, bool valid);
void copy_commit();
void copy_wait(int pending);

}  // namespace standin
