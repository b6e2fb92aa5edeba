// One block of a running kernel: a fiber for each thread, all on one thread of the host.
#pragma once

#include "kernel.h"
#include "standin.h"

namespace standin {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = (64 << 10) + 320;  // the odd part spreads the stacks over the cache's sets

struct Range {
  uintptr_t begin = 0, size = 0;
  bool holds(uintptr_t address, size_t bytes) const { return address - begin < size && address - begin + bytes <= size; }
};

struct Launch {
  std::string name;
  const Kernel* kernel;
  Dim3 grid;
  unsigned threads, shared_bytes;
  std::vector<void*> arguments;
  Range image, static_shared;  // the module's constants, and its __shared__ variables on this host thread
};

void run(const Launch& launch, CUctx_st& context);

// A Stamp is the block's clock, with a thread's number in its low bits.
using Stamp = uint64_t;
constexpr Stamp kTick = 2 * kMaxThreads;
constexpr Stamp kManyWarps = kMaxThreads;  // in place of a thread's number

// Shared is shared memory with the last write and read of every two bytes.
struct Shared : Range {
  std::vector<Stamp> writes, reads;
};

struct Copy {
  void* to;
  const void* from;  // null for zeros
  int group;
};

struct Thread {
  void* stack_pointer;
  Range stack;
  unsigned number;
  std::vector<Copy> copies;
  int groups;
};

enum class Instruction { kSync, kShuffle, kMma, kLoad, kLoadTransposed };

// A lane leaves its operands, and fetches its results when it runs again. By then another
// lane may have left the next operands, so the two are kept apart.
struct Warp {
  unsigned runnable;  // a bit for each lane
  int arrived;
  Instruction instruction;
  Stamp met, fenced;  // the last instruction for all lanes, and the last sync_warp
  unsigned values[kWarpSize], shuffled[kWarpSize];
  // These two are pairs along k: a[k / 2][row] and b[k / 2][column].
  alignas(64) unsigned a[8][16], b[8][8];
  alignas(64) float product[8][16];  // by column
  const void* rows[kWarpSize];
  uint16_t matrices[kWarpSize][8];
};

struct Block {
  const Launch* launch;
  Dim3 index;
  Thread* thread;  // the one that runs
  Thread threads[kMaxThreads];
  Warp warps[kMaxThreads / kWarpSize];
  unsigned at_barrier, finished;
  Stamp clock = 0, barrier = 0;
  Shared dynamic_shared, static_shared;
  std::vector<Range> memory;  // sorted
  Range recent[2];
  void* host_stack_pointer;
  Refusal failure;
  alignas(128) char shared_bytes[256 << 10];
  alignas(64) char stacks[kMaxThreads][kStackBytes];

  Warp& warp() { return warps[thread->number / kWarpSize]; }
  unsigned lane() const { return thread->number % kWarpSize; }
  // Sleeps until another thread makes this one runnable.
  void sleep();
  // Gives up the whole launch.
  [[noreturn]] void fail(CUresult code, const char* format, ...) __attribute__((format(printf, 3, 4)));

  void check_shared(const void* address, size_t bytes, bool write, unsigned thread_number);
  void check_global(const void* address, size_t bytes, bool write);
};

[[gnu::tls_model("initial-exec")]] extern __thread Block* block;

}  // namespace standin
