// Device memory and pinned memory, which are both the host's, and the copies between them.
#include <cstring>

#include "standin.h"

namespace standin {

void poison(void* memory, size_t bytes) {
  auto* byte = static_cast<unsigned char*>(memory);
  for (size_t i = 0; i < bytes; i++) byte[i] = (uintptr_t(memory) + i) % 2 ? 0x7f : 0xff;
}

void check_range(CUctx_st& context, const void* address, size_t bytes, bool pinned, int code, const char* what) {
  std::lock_guard lock(context.mutex);
  auto after = context.allocations.upper_bound(uintptr_t(address));
  const Allocation* found = after == context.allocations.begin() ? nullptr : &std::prev(after)->second;
  REQUIRE(found && found->pinned == pinned && uintptr_t(address) + bytes <= found->end, code,
          "%s, %zu bytes at %p, is not within one %s allocation of GPU %d", what, bytes, address,
          pinned ? "pinned" : "device", context.gpu);
}

namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGap = 4096;  // keeps a small overrun from landing in the next allocation

void* allocate(size_t bytes, bool pinned, bool mapped) {
  CUctx_st& context = current();
  forbid_in_capture("an allocation");
  REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
  if (!pinned && bytes > total_memory() - used_memory(context.gpu)) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY, ""};
  void* memory;
  REQUIRE(!posix_memalign(&memory, kAlignment, bytes + kGap), CUDA_ERROR_OUT_OF_MEMORY, "the host lacks %zu bytes", bytes);
  poison(memory, bytes);
  std::lock_guard lock(context.mutex);
  context.allocations[uintptr_t(memory)] = {uintptr_t(memory), uintptr_t(memory) + bytes, pinned, mapped};
  return memory;
}

void release(void* memory, bool pinned) {
  CUctx_st& context = current();
  synchronize(context);
  std::lock_guard lock(context.mutex);
  auto found = context.allocations.find(uintptr_t(memory));
  REQUIRE(found != context.allocations.end() && found->second.pinned == pinned, CUDA_ERROR_INVALID_VALUE,
          "%p is not the start of such an allocation", memory);
  context.allocations.erase(found);
  context.frees++;
  free(memory);
}

// Pageable memory is refused: Go may move or free it before the copy runs.
void copy(void* to, bool to_pinned, const void* from, bool from_pinned, size_t bytes, CUstream stream) {
  check_range(current(), to, bytes, to_pinned, CUDA_ERROR_INVALID_VALUE, "the destination");
  check_range(current(), from, bytes, from_pinned, CUDA_ERROR_INVALID_VALUE, "the source");
  REQUIRE((char*)to + bytes <= from || (char*)from + bytes <= to, CUDA_ERROR_INVALID_VALUE, "the two ranges overlap");
  if (to_pinned || from_pinned) forbid_in_capture("a copy that each replay would make with the same host memory");
  launch(stream, [=] {
    touch(from, bytes, false), touch(to, bytes, true);
    memcpy(to, from, bytes);
  });
}

void fill(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height, CUstream stream) {
  REQUIRE(height && width <= pitch, CUDA_ERROR_INVALID_VALUE, "%zu rows of %zu bytes, %zu apart", height, width, pitch);
  check_range(current(), (void*)to, (height - 1) * pitch + width, false, CUDA_ERROR_INVALID_VALUE, "the destination");
  launch(stream, [=] {
    for (size_t row = 0; row < height; row++) {
      touch((void*)(to + row * pitch), width, true);
      memset((void*)(to + row * pitch), value, width);
    }
  });
}

}  // namespace
}  // namespace standin

using namespace standin;

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) { DRIVER(*memory = CUdeviceptr(allocate(bytes, false, true))); }
CUresult cuMemFree(CUdeviceptr memory) { DRIVER(release((void*)memory, false)); }
CUresult cuMemFreeHost(void* memory) { DRIVER(release(memory, true)); }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  DRIVER(*total = total_memory(); *free = *total - used_memory(current().gpu));
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  DRIVER(*memory = allocate(bytes, true, flags & CU_MEMHOSTALLOC_DEVICEMAP));
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  DRIVER(check_range(current(), memory, 1, true, CUDA_ERROR_INVALID_VALUE, "the pointer"); *address = CUdeviceptr(memory));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  DRIVER(copy((void*)to, false, from, true, bytes, stream));
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  DRIVER(copy(to, true, (void*)from, false, bytes, stream));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  DRIVER(copy((void*)to, false, (void*)from, false, bytes, stream));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  DRIVER(fill(to, bytes, value, bytes, 1, stream));
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height, CUstream stream) {
  DRIVER(fill(to, pitch, value, width, height, stream));
}
