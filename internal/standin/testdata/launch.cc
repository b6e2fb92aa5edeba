// launch HEADER SOURCE THREADS SHARED runs the kernel k of SOURCE on two blocks, with one argument
// that points at 256 floats, and prints them. HEADER is the text of warp.cuh.
#include <cuda.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (int status = call) return printf("status %d\n", status), 1

int main(int, char** argv) {
  constexpr int kFloats = 256;
  CUcontext context;
  CUstream stream;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  nvrtcProgram program;
  const char *header = "warp.cuh", *option = "--gpu-architecture=sm_80";
  size_t size;
  CHECK(nvrtcCreateProgram(&program, argv[2], "test.cu", 1, &argv[1], &header));
  CHECK(nvrtcCompileProgram(program, 1, &option));
  CHECK(nvrtcGetCUBINSize(program, &size));
  std::vector<char> cubin(size);
  CHECK(nvrtcGetCUBIN(program, cubin.data()));

  CUmodule module;
  CUfunction kernel;
  CUdeviceptr memory;
  float* host;
  void* arguments[] = {&memory};
  CHECK(cuModuleLoadData(&module, cubin.data()));
  CHECK(cuModuleGetFunction(&kernel, module, "k"));
  CHECK(cuMemAlloc(&memory, kFloats * sizeof(float)));
  CHECK(cuMemHostAlloc((void**)&host, kFloats * sizeof(float), 0));
  CHECK(cuLaunchKernel(kernel, 2, 1, 1, atoi(argv[3]), 1, 1, atoi(argv[4]), stream, arguments, nullptr));
  host[0] = -1;
  CHECK(cuMemcpyDtoHAsync(host, memory, kFloats * sizeof(float), stream));
  if (host[0] != -1) return puts("the copy ran before anybody waited for it"), 1;
  CHECK(cuStreamSynchronize(stream));
  for (int i = 0; i < kFloats; i++) printf("%g\n", host[i]);
}
