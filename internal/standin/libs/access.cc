// Checks every load and store of a kernel. g++ instruments kernels for its thread and
// undefined-behaviour sanitizers, and these functions take the place of their run-time libraries.
#include <algorithm>

#include "block.h"

namespace standin {
namespace {

const char* verb(bool write) { return write ? "writes" : "reads"; }

// Whether the access that left this stamp is over, as a thread sees it whose warp last synchronized at warp_clock.
bool ordered(Stamp stamp, unsigned thread, Stamp warp_clock) {
  unsigned other = stamp % kTick;
  return stamp < block->barrier || other == thread || (other / kWarpSize == thread / kWarpSize && stamp < warp_clock);
}

[[noreturn]] void race(bool write, size_t offset, bool other_wrote, Stamp stamp) {
  std::string other = stamp % kTick == kManyWarps ? "another warp" : "thread " + std::to_string(stamp % kTick);
  block->fail(CUDA_ERROR_LAUNCH_FAILED, "race: it %s byte %zu of shared memory, which %s %s with no barrier between",
              verb(write), offset, other.c_str(), verb(other_wrote));
}

inline void check(const void* pointer, size_t bytes, bool write) {
  Block& b = *block;
  uintptr_t address = uintptr_t(pointer);
  if (b.thread->stack.holds(address, bytes)) return;
  if (b.recent[0].holds(address, bytes) || b.recent[1].holds(address, bytes)) return touch(pointer, bytes, write);
  if (address - uintptr_t(b.shared_bytes) < sizeof b.shared_bytes || b.static_shared.holds(address, 1)) {
    return b.check_shared(pointer, bytes, write, b.thread->number);
  }
  if (write || !b.launch->image.holds(address, bytes)) b.check_global(pointer, bytes, write);
}

}  // namespace

void Block::check_shared(const void* pointer, size_t bytes, bool write, unsigned number) {
  uintptr_t address = uintptr_t(pointer);
  Shared& shared = static_shared.holds(address, 1) ? static_shared : dynamic_shared;
  size_t offset = address - shared.begin;
  if (!shared.holds(address, bytes)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "it %s %zu bytes at offset %zd of %zu bytes of shared memory", verb(write), bytes, offset, shared.size);
  }
  const Warp& own = warps[number / kWarpSize];
  for (size_t cell = offset / 2; cell < (offset + bytes + 1) / 2; cell++) {
    Stamp &wrote = shared.writes[cell], &read = shared.reads[cell];
    // Only a barrier makes a write visible, but a read is over once its warp has met again.
    if (!ordered(wrote, number, own.fenced)) race(write, 2 * cell, true, wrote);
    if (write) {
      if (!ordered(read, number, own.met)) race(write, 2 * cell, false, read);
      wrote = clock + number;
    } else {
      bool alone = read < barrier || read % kTick / kWarpSize == number / kWarpSize;
      read = clock + (alone ? number : kManyWarps);
    }
  }
}

void Block::check_global(const void* pointer, size_t bytes, bool write) {
  uintptr_t address = uintptr_t(pointer);
  auto after = std::upper_bound(memory.begin(), memory.end(), address, [](uintptr_t a, Range r) { return a < r.begin; });
  if (after == memory.begin() || !after[-1].holds(address, bytes)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "it %s %zu bytes at %p, outside every allocation of its GPU", verb(write), bytes, pointer);
  }
  touch(pointer, bytes, write);
  recent[1] = recent[0];
  recent[0] = after[-1];
}

}  // namespace standin

using namespace standin;

struct SourcePlace {
  const char* file;
  unsigned line, column;
};

extern "C" {

#define SIZED(bytes)                                                        \
  void __tsan_read##bytes(void* address) { check(address, bytes, false); } \
  void __tsan_write##bytes(void* address) { check(address, bytes, true); }
SIZED(1) SIZED(2) SIZED(4) SIZED(8) SIZED(16)

void __tsan_read_range(void* address, size_t bytes) { check(address, bytes, false); }
void __tsan_write_range(void* address, size_t bytes) { check(address, bytes, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

void __ubsan_handle_type_mismatch_v1_abort(SourcePlace* place, void* address) {
  block->fail(CUDA_ERROR_MISALIGNED_ADDRESS, "%s:%u: %p is misaligned for its type", place->file, place->line, address);
}

void __ubsan_handle_out_of_bounds_abort(SourcePlace* place, long index) {
  block->fail(CUDA_ERROR_ILLEGAL_ADDRESS, "%s:%u: index %d is outside its array", place->file, place->line, int(index));
}
}
