// NVML's stand-in. It knows GPUs by UUID alone, since its numbers need not be CUDA's.
#include <nvml.h>

#include "standin.h"

#define NVML(...) return standin::enter<nvmlReturn_t>(__func__, [&] { __VA_ARGS__; })

namespace {

std::atomic<int> users;

void check_started() { REQUIRE(users > 0, NVML_ERROR_UNINITIALIZED, "nvmlInit has not been called"); }

int gpu_of(nvmlDevice_t device) {
  check_started();
  int gpu = reinterpret_cast<intptr_t>(device) - 1;
  REQUIRE(gpu >= 0 && gpu < standin::gpu_count(), NVML_ERROR_INVALID_ARGUMENT, "%p is no device", (void*)device);
  if (standin::fault("lost", gpu)) throw standin::Refusal{NVML_ERROR_GPU_IS_LOST, ""};
  return gpu;
}

std::string uuid_text(int gpu) {
  CUuuid id = standin::uuid(gpu);
  std::string text = "GPU";
  for (int i = 0; i < 16; i++) {
    char digits[3];
    snprintf(digits, sizeof digits, "%02x", (unsigned char)id.bytes[i]);
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += digits;
  }
  return text;
}

}  // namespace

nvmlReturn_t nvmlInit() { NVML(users++); }
nvmlReturn_t nvmlShutdown() { NVML(check_started(); users--); }

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : result ? "refused by NVML's stand-in" : "Success";
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  NVML({
    check_started();
    int gpu = 0;
    while (gpu < standin::gpu_count() && uuid_text(gpu) != uuid) gpu++;
    REQUIRE(gpu < standin::gpu_count(), NVML_ERROR_NOT_FOUND, "no GPU has the UUID %s", uuid);
    *device = reinterpret_cast<nvmlDevice_t>(intptr_t(gpu) + 1);
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  NVML({
    memory->total = standin::total_memory();
    memory->used = standin::used_memory(gpu_of(device));
    memory->free = memory->total - memory->used;
  });
}

// The readings differ from GPU to GPU, so that a test can tell whose it got.
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  NVML(*rates = {30u + gpu_of(device), 10});
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) {
  NVML(*celsius = 40 + gpu_of(device));
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) { NVML(*milliwatts = (100 + gpu_of(device)) * 1000); }

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t, unsigned long long* count) {
  NVML(*count = standin::fault("ecc", gpu_of(device)) && type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected, unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  NVML(*corrected = *uncorrected = *pending = 0; *failed = standin::fault("remap", gpu_of(device)));
}
