// The pretended machine: its GPUs, their primary contexts and the faults that tests inject.
#include <cstdarg>
#include <cstring>
#include <fstream>
#include <sstream>

#include "standin.h"

namespace standin {

void refuse(int code, const char* format, ...) {
  char why[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(why, sizeof why, format, arguments);
  va_end(arguments);
  throw Refusal{code, why};
}

long long setting(const char* name, long long otherwise) {
  const char* text = getenv(name);
  return text && *text ? atoll(text) : otherwise;
}

constexpr int kMaxGPUs = 64;

int gpu_count() { return std::min<int>(setting("NDL_STANDIN_GPUS", 4), kMaxGPUs); }
int architecture() { return setting("NDL_STANDIN_SM", 80); }
size_t total_memory() { return setting("NDL_STANDIN_MEMORY", 16ll << 30); }

// From the table of technical specifications in the CUDA Programming Guide.
int shared_memory_limit() { return (architecture() == 80 ? 163 : architecture() == 90 ? 227 : 99) << 10; }

CUuuid uuid(int gpu) {
  CUuuid id;
  memcpy(id.bytes, "ndl-stand-in-gpu", sizeof id.bytes);
  id.bytes[15] = gpu;
  return id;
}

bool fault(const std::string& kind, int gpu) {
  const char* path = getenv("NDL_STANDIN_FAULTS");
  if (!path) return false;
  std::ifstream file(path);
  for (std::string line; getline(file, line);) {
    if (line == kind || line == kind + " " + std::to_string(gpu)) return true;
  }
  return false;
}

void clear_faults() { remove(getenv("NDL_STANDIN_FAULTS")); }

namespace {

std::vector<int> visible;  // the physical number of each CUdevice; empty before cuInit
std::mutex retaining;
CUctx_st contexts[kMaxGPUs];
thread_local CUctx_st* bound;

int physical(CUdevice device) {
  REQUIRE(!visible.empty(), CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
  REQUIRE(device >= 0 && device < int(visible.size()), CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
  return visible[device];
}

std::vector<int> visible_gpus() {
  std::vector<int> gpus;
  if (const char* list = getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream numbers(list);
    for (int gpu; numbers >> gpu && gpu >= 0 && gpu < gpu_count(); numbers.ignore()) gpus.push_back(gpu);
  } else {
    for (int gpu = 0; gpu < gpu_count(); gpu++) gpus.push_back(gpu);
  }
  return gpus;
}

int attribute(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return architecture() / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return architecture() % 10;
    // Few, so that small tests reach the code for more work than fits at once.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 3;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return shared_memory_limit();
    default: refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute %d has no stand-in", which);
  }
}

const char* error_name(CUresult error) {
#define NAME(code) \
  case code: return #code;
  switch (error) {
    NAME(CUDA_SUCCESS)
    NAME(CUDA_ERROR_INVALID_VALUE)
    NAME(CUDA_ERROR_OUT_OF_MEMORY)
    NAME(CUDA_ERROR_NOT_INITIALIZED)
    NAME(CUDA_ERROR_STUB_LIBRARY)
    NAME(CUDA_ERROR_NO_DEVICE)
    NAME(CUDA_ERROR_INVALID_DEVICE)
    NAME(CUDA_ERROR_INVALID_IMAGE)
    NAME(CUDA_ERROR_INVALID_CONTEXT)
    NAME(CUDA_ERROR_NO_BINARY_FOR_GPU)
    NAME(CUDA_ERROR_INVALID_HANDLE)
    NAME(CUDA_ERROR_NOT_FOUND)
    NAME(CUDA_ERROR_NOT_READY)
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS)
    NAME(CUDA_ERROR_ILLEGAL_INSTRUCTION)
    NAME(CUDA_ERROR_MISALIGNED_ADDRESS)
    NAME(CUDA_ERROR_LAUNCH_FAILED)
    NAME(CUDA_ERROR_NOT_SUPPORTED)
    NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    default: return "CUDA_ERROR_UNKNOWN";
  }
}

}  // namespace

CUctx_st& current() {
  REQUIRE(bound && bound->retained, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  if (bound->sticky) throw Refusal{bound->sticky, ""};
  return *bound;
}

size_t used_memory(int gpu) {
  std::lock_guard lock(contexts[gpu].mutex);
  size_t used = 0;
  for (auto& [_, allocation] : contexts[gpu].allocations) used += allocation.pinned ? 0 : allocation.end - allocation.begin;
  return used;
}

}  // namespace standin

using namespace standin;

CUresult cuInit(unsigned flags) {
  static std::once_flag once;
  std::call_once(once, [] { visible = visible_gpus(); });
  return flags ? CUDA_ERROR_INVALID_VALUE : visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { DRIVER(*version = CUDA_VERSION); }
CUresult cuGetErrorName(CUresult error, const char** name) { DRIVER(*name = error_name(error)); }

CUresult cuGetErrorString(CUresult error, const char** text) {
  DRIVER(*text = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "refused by the driver's stand-in");
}

CUresult cuDeviceGetCount(int* count) { DRIVER(physical(0); *count = visible.size()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { DRIVER(physical(ordinal); *device = ordinal); }
CUresult cuDeviceGetUuid(CUuuid* id, CUdevice device) { DRIVER(*id = uuid(physical(device))); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) { DRIVER(physical(device); *bytes = total_memory()); }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  DRIVER(physical(device); snprintf(name, size, "Stand-in sm_%d", architecture()));
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  DRIVER(physical(device); *value = attribute(which));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  DRIVER({
    std::lock_guard lock(retaining);
    *context = &contexts[physical(device)];
    if (!(*context)->retained++) (*context)->gpu = physical(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  DRIVER({
    std::lock_guard lock(retaining);
    CUctx_st& context = contexts[physical(device)];
    REQUIRE(context.retained, CUDA_ERROR_INVALID_CONTEXT, "device %d's context is not retained", device);
    if (--context.retained || context.sticky) return;
    REQUIRE(context.allocations.empty() && context.streams.empty() && !context.graphs, CUDA_ERROR_INVALID_CONTEXT,
            "%zu allocations, %zu streams and %d graphs have leaked", context.allocations.size(), context.streams.size(), context.graphs);
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  DRIVER(REQUIRE(!context || context->retained, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained"); bound = context);
}

CUresult cuCtxGetCurrent(CUcontext* context) { DRIVER(*context = bound); }
