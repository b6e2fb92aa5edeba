//go:build cuda

#include "binding.h"

#include <dlfcn.h>
#include <limits.h>

enum { ncclInt8 = 0, ncclFloat32 = 7, ncclSum = 0 };

// The configuration as of NCCL 2.17. Later releases read it by its size and version.
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
} ncclConfig_t;

static int (*ncclGetVersion)(int *);
static const char *(*ncclGetErrorString)(int);
static const char *(*ncclGetLastError)(ncclComm_t);
static int (*ncclGetUniqueId)(ncclUniqueId *);
static int (*ncclCommInitRankConfig)(ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *);
static int (*ncclCommGetAsyncError)(ncclComm_t, int *);
static int (*ncclCommAbort)(ncclComm_t);
static int (*ncclAllReduce)(const void *, void *, size_t, int, int, ncclComm_t, void *);
static int (*ncclSend)(const void *, size_t, int, int, ncclComm_t, void *);
static int (*ncclRecv)(void *, size_t, int, int, ncclComm_t, void *);
static int (*ncclGroupStart)(void);
static int (*ncclGroupEnd)(void);

const char *bindLoad(void) {
  void *library = dlopen("libnccl.so.2", RTLD_NOW);
#define FIND(name) (name = dlsym(library, #name))
  int whole = library && FIND(ncclGetVersion) && FIND(ncclGetErrorString) && FIND(ncclGetLastError) && FIND(ncclGetUniqueId) &&
              FIND(ncclCommInitRankConfig) && FIND(ncclCommGetAsyncError) && FIND(ncclCommAbort) && FIND(ncclAllReduce) &&
              FIND(ncclSend) && FIND(ncclRecv) && FIND(ncclGroupStart) && FIND(ncclGroupEnd);
  return whole ? NULL : dlerror();
}

int bindGetVersion(int *version) { return ncclGetVersion(version); }
const char *bindGetErrorString(int result) { return ncclGetErrorString(result); }
const char *bindGetLastError(void) { return ncclGetLastError(NULL); }
int bindGetUniqueId(ncclUniqueId *id) { return ncclGetUniqueId(id); }
int bindCommGetAsyncError(ncclComm_t comm, int *state) { return ncclCommGetAsyncError(comm, state); }
int bindCommAbort(ncclComm_t comm) { return ncclCommAbort(comm); }

int bindCommInit(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  ncclConfig_t config = {.size = sizeof config, .magic = 0xcafebeef, .version = 21700,
                         .blocking = 0, .cgaClusterSize = INT_MIN, .minCTAs = INT_MIN, .maxCTAs = INT_MIN};
  return ncclCommInitRankConfig(comm, size, id, rank, &config);
}

int bindAllReduce(uintptr_t floats, size_t count, ncclComm_t comm, uintptr_t stream) {
  return ncclAllReduce((void *)floats, (void *)floats, count, ncclFloat32, ncclSum, comm, (void *)stream);
}

static int failed(int result) { return result != ncclSuccess && result != ncclInProgress; }

int bindExchange(const bindTransfer *transfers, int size, ncclComm_t comm, uintptr_t stream) {
  int result = ncclGroupStart();
  if (failed(result)) return result;
  for (int peer = 0; peer < size && !failed(result); peer++) {
    bindTransfer t = transfers[peer];
    if (t.send_bytes) result = ncclSend((void *)t.send, t.send_bytes, ncclInt8, peer, comm, (void *)stream);
    if (t.receive_bytes && !failed(result)) result = ncclRecv((void *)t.receive, t.receive_bytes, ncclInt8, peer, comm, (void *)stream);
  }
  // The group is the thread's, so it must end whatever has happened.
  int end = ncclGroupEnd();
  return failed(result) ? result : end;
}
