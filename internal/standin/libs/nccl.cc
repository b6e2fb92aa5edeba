// NCCL's stand-in, for non-blocking communicators. Like the real one, it never gives up on a
// collective by itself: whatever goes wrong, the stream stays blocked until ncclCommAbort.
#include <memory>
#include <random>

#include "mesh.h"

#define NCCL(...) return standin::enter<ncclResult_t>(__func__, [&] { __VA_ARGS__; })

using namespace standin;

struct ncclComm : Mesh {
  using Mesh::Mesh;
  CUcontext context;
  std::thread starting;
  std::atomic<ncclResult_t> state{ncclInProgress};
  std::atomic<int> callers{0};
  std::mutex communicating;
  // The last call's work reaches its stream only once the caller has polled for it.
  Work pending;
  CUstream pending_stream = nullptr;
  int polls_left = 0;
};

namespace {

constexpr char kPrefix[] = "ndl-stand-in-";

Handles<ncclComm> communicators;

// Call marks a thread as inside NCCL.
struct Call {
  ncclComm& comm;
  explicit Call(ncclComm_t handle) : comm(communicators.get(handle, ncclInvalidArgument)) {
    if (comm.callers++) {
      fprintf(stderr, "stand-in: two threads are inside NCCL with one communicator\n");
      abort();
    }
    std::this_thread::yield();
  }
  ~Call() { comm.callers--; }
};

// Header is what a rank tells a peer before any data.
struct Header {
  int reduces, type;
  size_t sends, receives;  // bytes
};

struct Collective {
  ncclComm_t comm = nullptr;
  CUstream stream = nullptr;
  bool reduces = false;
  ncclDataType_t type = ncclInt8;
  std::vector<Transfer> transfers;
};

thread_local int group_depth;
thread_local Collective group;

void start(ncclComm& comm, const std::string& id) {
  struct Member {
    size_t host;
    int gpu, size;
  };
  const char* host = getenv("NCCL_HOSTID");
  Member self{std::hash<std::string>()(host ? host : ""), comm.context->gpu, comm.size};
  std::vector<Member> members(comm.size, self);
  std::vector<Transfer> transfers;
  for (Member& member : members) transfers.push_back({&self, sizeof self, &member, sizeof member});
  comm.connect_all(id);
  comm.exchange(transfers);
  for (int i = 0; i < comm.size; i++) {
    REQUIRE(members[i].size == comm.size, ncclInvalidUsage, "rank %d counts %d ranks, not %d", i, members[i].size, comm.size);
    for (int j = 0; j < i; j++) {
      REQUIRE(members[i].host != members[j].host || members[i].gpu != members[j].gpu, ncclInvalidUsage,
              "ranks %d and %d are both on GPU %d", j, i, members[i].gpu);
    }
  }
}

void check_match(const Collective& c) {
  std::vector<Header> own(c.comm->size), theirs(c.comm->size);
  std::vector<Transfer> headers(c.comm->size);
  for (int peer = 0; peer < c.comm->size; peer++) {
    const Transfer& t = c.transfers[peer];
    own[peer] = theirs[peer] = {c.reduces, c.type, t.out_bytes, t.in_bytes};
    if (t.out_bytes || t.in_bytes) headers[peer] = {&own[peer], sizeof(Header), &theirs[peer], sizeof(Header)};
  }
  c.comm->exchange(headers);
  for (int peer = 0; peer < c.comm->size; peer++) {
    Header a = own[peer], b = theirs[peer];
    auto name = [](Header h) { return h.reduces ? "all-reduce" : "exchange"; };
    REQUIRE(a.reduces == b.reduces && a.type == b.type && a.sends == b.receives && a.receives == b.sends, ncclInvalidUsage,
            "rank %d is in an %s of type %d, %zu bytes out and %zu in; rank %d in an %s of type %d, %zu out and %zu in",
            c.comm->rank, name(a), a.type, a.sends, a.receives, peer, name(b), b.type, b.sends, b.receives);
  }
}

void communicate(const Collective& c) {
  check_match(c);
  Transfer own = c.transfers[c.comm->rank];
  if (!c.reduces) {
    c.comm->exchange(c.transfers);
    if (own.in_bytes) memmove(own.in, own.out, own.in_bytes);
    return;
  }
  size_t count = own.in_bytes / sizeof(float);
  std::vector<std::vector<float>> parts(c.comm->size, std::vector<float>((float*)own.out, (float*)own.out + count));
  std::vector<Transfer> transfers = c.transfers;
  for (int peer = 0; peer < c.comm->size; peer++) transfers[peer].in = parts[peer].data();
  c.comm->exchange(transfers);
  for (int peer = 1; peer < c.comm->size; peer++) {
    for (size_t i = 0; i < count; i++) parts[0][i] += parts[peer][i];
  }
  memcpy(own.in, parts[0].data(), own.in_bytes);
}

void run(const Collective& c) {
  std::lock_guard lock(c.comm->communicating);
  for (const Transfer& t : c.transfers) touch(t.out, t.out_bytes, false), touch(t.in, t.in_bytes, true);
  // Two collectives on one GPU may each keep the other from starting, so they race unless an event orders them.
  touch(c.comm->context, 1, true);
  try {
    ncclResult_t error = enter<ncclResult_t>("in a collective", [&] { communicate(c); });
    if (!error) return;
    // A peer that dies on the same host may never be reported, so by default none is.
    if (error != ncclRemoteError || setting("NDL_STANDIN_REMOTE", 0)) c.comm->state = error;
    for (;;) c.comm->pause();
  } catch (Aborted) {
    // An aborted kernel just ends, and the stream goes on with whatever it left.
    for (const Transfer& t : c.transfers) poison(t.in, t.in_bytes);
  }
}

void submit(Collective c) {
  if (!c.comm) return;
  Call call(c.comm);
  c.comm->pending = [c] { run(c); };
  c.comm->pending_stream = c.stream;
  c.comm->polls_left = 2;
  throw Refusal{ncclInProgress, ""};
}

// Checks one call and adds it to a collective. Returns its size in bytes.
size_t describe(Collective& c, const void* buffer, size_t count, ncclDataType_t type, ncclComm_t handle, CUstream stream) {
  Call call(handle);
  REQUIRE(handle->state == ncclSuccess && !handle->pending, ncclInvalidUsage, "the last call has not been polled to success");
  REQUIRE(!c.comm || (c.comm == handle && c.stream == stream && c.type == type), ncclInvalidUsage,
          "a group has a stand-in for one communicator, stream and type");
  REQUIRE(type == ncclInt8 || type == ncclFloat32, ncclInvalidArgument, "type %d has no stand-in", type);
  size_t bytes = count * (type == ncclFloat32 ? 4 : 1);
  try {
    REQUIRE(&context_of(stream) == handle->context && &current() == handle->context, 0, "the stream or thread is of another GPU");
    check_range(*handle->context, buffer, bytes, false, 0, "the buffer");
  } catch (Refusal& refusal) {
    refusal.code = ncclUnhandledCudaError;
    throw;
  }
  c.comm = handle, c.stream = stream, c.type = type;
  c.transfers.resize(handle->size);
  return bytes;
}

Transfer& transfer_with(int peer) {
  REQUIRE(group_depth, ncclInvalidUsage, "outside a group, sends and receives can deadlock");
  REQUIRE(peer >= 0 && peer < group.comm->size, ncclInvalidArgument, "there is no rank %d", peer);
  return group.transfers[peer];
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) { NCCL(*version = NCCL_VERSION_CODE); }
const char* ncclGetLastError(ncclComm_t) { return ""; }

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "remote process exited or there was a network error";
    default: return "unknown result code";
  }
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  NCCL(*id = {}; snprintf(id->internal, sizeof *id, "%s%08x%08x", kPrefix, random(), random()));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank, ncclConfig_t* given) {
  NCCL({
    REQUIRE(given && given->magic == NCCL_API_MAGIC && given->size <= sizeof *given && given->version >= NCCL_VERSION(2, 14, 0),
            ncclInvalidArgument, "the configuration is not initialized");
    REQUIRE(given->size >= offsetof(ncclConfig_t, cgaClusterSize) && given->blocking == 0 && !setting("NCCL_COMM_BLOCKING", 0),
            ncclInvalidUsage, "a blocking communicator cannot be aborted");
    REQUIRE(given->version < NCCL_VERSION(2, 17, 0) || given->size >= offsetof(ncclConfig_t, splitShare), ncclInvalidArgument,
            "the configuration is too short for its version");
    REQUIRE(!group_depth && rank >= 0 && rank < size, ncclInvalidArgument, "rank %d of %d, in %d groups", rank, size, group_depth);
    std::string name(id.internal, strnlen(id.internal, sizeof id));
    REQUIRE(name.starts_with(kPrefix), ncclInvalidArgument, "the id is not from ncclGetUniqueId");

    static std::mutex mutex;
    static std::set<std::pair<std::string, int>> used;
    std::lock_guard lock(mutex);
    REQUIRE(used.insert({name, rank}).second, ncclInvalidUsage, "an id serves one communicator");
    CUcontext context;
    cuCtxGetCurrent(&context);
    REQUIRE(context, ncclUnhandledCudaError, "this thread has no current GPU");

    ncclComm* comm = *handle = communicators.add(new ncclComm(rank, size));
    comm->context = context;
    comm->starting = std::thread([comm, name] {
      try {
        comm->state = enter<ncclResult_t>("ncclCommInitRankConfig", [&] { start(*comm, name); });
      } catch (Aborted) {
      }
    });
    throw Refusal{ncclInProgress, ""};
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  NCCL({
    Call call(comm);
    if (comm->pending && !--comm->polls_left) enqueue(comm->pending_stream, std::exchange(comm->pending, nullptr));
    *state = comm->pending ? ncclInProgress : comm->state.load();
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  NCCL({
    Call call(comm);
    communicators.remove(comm, ncclInvalidArgument);
    comm->aborted = true;
    comm->starting.join();
    std::lock_guard lock(comm->communicating);
    comm->hang_up();
  });
}

ncclResult_t ncclGroupStart() { NCCL(group_depth++); }

ncclResult_t ncclGroupEnd() {
  NCCL(REQUIRE(group_depth, ncclInvalidUsage, "this thread has started no group"); if (!--group_depth) submit(std::exchange(group, {})));
}

ncclResult_t ncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  NCCL({
    size_t bytes = describe(group, buffer, count, type, comm, stream);
    Transfer& t = transfer_with(peer);
    REQUIRE(!t.out, ncclInvalidUsage, "two sends to rank %d have no stand-in", peer);
    t.out = buffer, t.out_bytes = bytes;
  });
}

ncclResult_t ncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  NCCL({
    size_t bytes = describe(group, buffer, count, type, comm, stream);
    Transfer& t = transfer_with(peer);
    REQUIRE(!t.in, ncclInvalidUsage, "two receives from rank %d have no stand-in", peer);
    t.in = buffer, t.in_bytes = bytes;
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  NCCL({
    REQUIRE(!group_depth && type == ncclFloat32 && op == ncclSum, ncclInvalidUsage, "only a float32 sum outside a group has a stand-in");
    Collective c;
    c.reduces = true;
    describe(c, from, count, type, comm, stream);
    size_t bytes = describe(c, to, count, type, comm, stream);
    for (Transfer& t : c.transfers) t = {from, bytes, to, bytes};
    submit(c);
  });
}
