// The part of NCCL's interface that ndl calls. It is declared here so that ndl builds without NCCL.
#include <stddef.h>
#include <stdint.h>

enum { ncclSuccess = 0, ncclUnhandledCudaError = 1, ncclInvalidUsage = 5, ncclInProgress = 7 };

typedef struct ncclComm *ncclComm_t;
typedef struct {
  char internal[128];
} ncclUniqueId;

// Returns NULL, or why the library cannot be used. The rest may be called once this has succeeded.
const char *bindLoad(void);

int bindGetVersion(int *version);
const char *bindGetErrorString(int result);
const char *bindGetLastError(void);
int bindGetUniqueId(ncclUniqueId *id);
int bindCommInit(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
int bindCommGetAsyncError(ncclComm_t comm, int *state);
int bindCommAbort(ncclComm_t comm);
int bindAllReduce(uintptr_t floats, size_t count, ncclComm_t comm, uintptr_t stream);

typedef struct {
  uintptr_t send, receive;
  size_t send_bytes, receive_bytes;
} bindTransfer;

// Runs transfers[i] with rank i, all as one group.
int bindExchange(const bindTransfer *transfers, int size, ncclComm_t comm, uintptr_t stream);
