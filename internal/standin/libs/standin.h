// What the driver's stand-in shares with its own parts and with the other libraries.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "races.h"

namespace standin {

// Refusal is thrown at a caller that breaks a rule. The code is of the library that was called.
struct Refusal {
  int code;
  std::string why;
};

[[noreturn]] void refuse(int code, const char* format, ...) __attribute__((format(printf, 2, 3)));

#define REQUIRE(condition, ...) ((condition) ? void() : standin::refuse(__VA_ARGS__))

// Runs the body of an entry point. A status has no room for the reason, so that goes to standard error.
template <class Status, class Body>
Status enter(const char* name, Body body) {
  try {
    body();
    return Status(0);
  } catch (const Refusal& refusal) {
    if (!refusal.why.empty()) fprintf(stderr, "stand-in: %s: %s\n", name, refusal.why.c_str());
    return Status(refusal.code);
  }
}

#define DRIVER(...) return standin::enter<CUresult>(__func__, [&] { __VA_ARGS__; })

// Handles tells live objects from stale and foreign pointers.
template <class T>
class Handles {
 public:
  T* add(T* object) {
    std::lock_guard lock(mutex);
    live.insert(object);
    return object;
  }
  T& get(const void* handle, int code) {
    std::lock_guard lock(mutex);
    REQUIRE(live.count((T*)handle), code, "%p was never made, or has been destroyed", handle);
    return *(T*)handle;
  }
  // The object is never deleted, so that its address cannot come back as another's.
  void remove(const void* handle, int code) {
    get(handle, code);
    std::lock_guard lock(mutex);
    live.erase((T*)handle);
  }

 private:
  std::mutex mutex;
  std::set<T*> live;
};

// The machine, from the environment. A GPU's number here is its physical one.
long long setting(const char* name, long long otherwise);
int gpu_count();
int architecture();  // 80 for sm_80
size_t total_memory();
size_t used_memory(int gpu);
CUuuid uuid(int gpu);
int shared_memory_limit();
constexpr int kPlainSharedMemory = 48 << 10;

// Whether the file of faults holds this one for this GPU.
bool fault(const std::string& kind, int gpu);
void clear_faults();

// Fills memory with what reads as NaN in float32 and bfloat16, and as a huge integer.
void poison(void* memory, size_t bytes);

struct Allocation {
  uintptr_t begin, end;
  bool pinned;  // host memory
  bool mapped;  // kernels can reach it
};

using Work = std::function<void()>;

}  // namespace standin

struct CUctx_st {
  int gpu = 0;
  int retained = 0;
  std::atomic<CUresult> sticky{CUDA_SUCCESS};
  uint64_t frees = 0;
  int graphs = 0;
  std::mutex mutex;  // guards the two below
  std::map<uintptr_t, standin::Allocation> allocations;
  std::set<CUstream> streams;
};

namespace standin {

// The calling thread's context. It throws the context's sticky error, if there is one.
CUctx_st& current();

// Throws code unless the bytes lie in one allocation of the context, on the device or pinned.
void check_range(CUctx_st& context, const void* address, size_t bytes, bool pinned, int code, const char* what);

// Queues work, which runs when somebody waits for it. If it throws, that is the context's sticky error.
// As on a GPU, the caller waits while the queue is full.
void launch(CUstream stream, Work work);
// The same from a library's own thread, which has no current context and never waits.
void enqueue(CUstream stream, Work work);
CUctx_st& context_of(CUstream stream);
void synchronize(CUctx_st& context);

// Takes the work into a graph, if this thread is capturing the stream.
bool captured(CUstream stream, Work& work);
// Refuses what, and spoils the capture, if this thread is in one.
void forbid_in_capture(const char* what);

}  // namespace standin
