// gorgonia.org/cu calls five functions whose signatures changed in CUDA 13. This header
// comes first on the include path and gives them their old shapes again.
#ifndef NDL_CUDA_SHIM
#define NDL_CUDA_SHIM

#include_next <cuda.h>

#if CUDA_VERSION >= 13000

static inline CUmemLocation shimLocation(CUdevice device) {
  CUmemLocation location = {device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE, device};
  return location;
}

static inline CUresult shimCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
  return cuCtxCreate(context, NULL, flags, device);
}

static inline CUresult shimMemAdvise(CUdeviceptr memory, size_t bytes, CUmem_advise advice, CUdevice device) {
  return cuMemAdvise(memory, bytes, advice, shimLocation(device));
}

static inline CUresult shimMemPrefetchAsync(CUdeviceptr memory, size_t bytes, CUdevice device, CUstream stream) {
  return cuMemPrefetchAsync(memory, bytes, shimLocation(device), 0, stream);
}

static inline CUresult shimGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t n) {
  return cuGraphAddDependencies(graph, from, to, NULL, n);
}

static inline CUresult shimGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *n) {
  return cuGraphGetEdges(graph, from, to, NULL, n);
}

#undef cuCtxCreate
#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuGraphAddDependencies
#undef cuGraphGetEdges
#define cuCtxCreate shimCtxCreate
#define cuMemAdvise shimMemAdvise
#define cuMemPrefetchAsync shimMemPrefetchAsync
#define cuGraphAddDependencies shimGraphAddDependencies
#define cuGraphGetEdges shimGraphGetEdges

#endif
#endif
