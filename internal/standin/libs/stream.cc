// Streams and events. Work runs as late as it may: on the thread that waits for it.
#include <chrono>
#include <deque>
#include <memory>
#include <thread>

#include "standin.h"

using Clock = std::chrono::steady_clock;

// Of two operations that nothing orders, the one that runs second compares their footprints.
struct Trace {
  standin::Footprint footprint;
  bool ran = false;
};

struct Operation {
  standin::Work work;
  std::shared_ptr<Trace> trace = std::make_shared<Trace>();
  std::vector<std::shared_ptr<Trace>> rivals{};
};

// For each of some streams, how many of its operations come before some point.
using Places = std::map<CUstream, uint64_t>;

struct CUstream_st {
  CUcontext context;
  std::recursive_mutex running;  // held while work runs
  std::mutex mutex;              // guards the three below
  std::deque<Operation> queue;
  uint64_t queued = 0;
  Places follows;
  std::atomic<uint64_t> done{0};
};

struct CUevent_st {
  CUcontext context;
  bool timed;
  CUstream stream = nullptr;  // of the last record
  uint64_t place = 0;
  Places follows{};
  Clock::time_point time{};
};

namespace standin {
namespace {

constexpr uint64_t kQueueLimit = 1024;

Handles<CUstream_st> streams;
Handles<CUevent_st> events;

CUstream_st& own(CUstream stream) {
  REQUIRE(&context_of(stream) == &current(), CUDA_ERROR_INVALID_CONTEXT, "the stream is of another context");
  return *stream;
}

CUevent_st& own(CUevent event) {
  REQUIRE(events.get(event, CUDA_ERROR_INVALID_HANDLE).context == &current(), CUDA_ERROR_INVALID_CONTEXT,
          "the event is of another context");
  return *event;
}

uint64_t queued(CUstream_st& stream) {
  std::lock_guard lock(stream.mutex);
  return stream.queued;
}

std::set<CUstream> streams_of(CUctx_st& context) {
  std::lock_guard lock(context.mutex);
  return context.streams;
}

void perform(Operation& operation) {
  Trace& trace = *operation.trace;
  footprint = operation.rivals.empty() ? nullptr : &trace.footprint;
  operation.work();
  trace.footprint.finish();
  for (auto& rival : operation.rivals) {
    const void* byte = rival->ran ? trace.footprint.conflict(rival->footprint) : nullptr;
    REQUIRE(!byte, CUDA_ERROR_LAUNCH_FAILED, "race: two streams use the memory at %p, one writes it, and no event orders them", byte);
  }
  trace.ran = true;
}

void run_next(CUstream_st& stream) {
  Operation operation;
  {
    std::lock_guard lock(stream.mutex);
    operation = std::move(stream.queue.front());
    stream.queue.pop_front();
  }
  if (!stream.context->sticky) {
    if (CUresult error = enter<CUresult>("on the stream", [&] { perform(operation); })) stream.context->sticky = error;
    footprint = nullptr;
  }
  stream.done++;
}

void run_until(CUstream_st& stream, uint64_t place) {
  forbid_in_capture("a wait");
  std::lock_guard lock(stream.running);
  CUctx_st& context = *stream.context;
  if (stream.done < place) {
    while (fault("hang", context.gpu)) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (fault("sticky", context.gpu)) context.sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  while (stream.done < place) run_next(stream);
  if (context.sticky) throw Refusal{context.sticky, ""};
}

}  // namespace

CUctx_st& context_of(CUstream stream) {
  REQUIRE(stream, CUDA_ERROR_INVALID_HANDLE, "the default stream is not ordered with non-blocking ones");
  return *streams.get(stream, CUDA_ERROR_INVALID_HANDLE).context;
}

void enqueue(CUstream stream, Work work) {
  forbid_in_capture("work that the graph would not hold");
  Operation operation{std::move(work)};
  // What has left another stream's queue has been waited for.
  for (CUstream other : streams_of(*stream->context)) {
    if (other == stream) continue;
    std::scoped_lock lock(stream->mutex, other->mutex);
    size_t unordered = std::min<uint64_t>(other->queued - stream->follows[other], other->queue.size());
    for (auto rival = other->queue.end() - unordered; rival != other->queue.end(); rival++) {
      rival->rivals.push_back(operation.trace);
      operation.rivals.push_back(rival->trace);
    }
  }
  std::lock_guard lock(stream->mutex);
  stream->queue.push_back(std::move(operation));
  stream->queued++;
}

void launch(CUstream stream, Work work) {
  if (captured(&own(stream), work)) return;
  if (uint64_t end = queued(own(stream)); end - stream->done >= kQueueLimit) run_until(*stream, end - kQueueLimit / 2);
  enqueue(stream, std::move(work));
}

void synchronize(CUctx_st& context) {
  for (CUstream stream : streams_of(context)) run_until(*stream, queued(*stream));
}

}  // namespace standin

using namespace standin;

CUresult cuCtxSynchronize() { DRIVER(synchronize(current())); }
CUresult cuStreamSynchronize(CUstream stream) { DRIVER(run_until(*stream, queued(own(stream)))); }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  DRIVER({
    CUctx_st& context = current();
    *stream = streams.add(new CUstream_st);
    (*stream)->context = &context;
    std::lock_guard lock(context.mutex);
    context.streams.insert(*stream);
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }

CUresult cuStreamDestroy(CUstream stream) {
  DRIVER({
    run_until(*stream, queued(own(stream)));
    streams.remove(stream, CUDA_ERROR_INVALID_HANDLE);
    std::lock_guard lock(stream->context->mutex);
    stream->context->streams.erase(stream);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  DRIVER(*event = events.add(new CUevent_st{&current(), !(flags & CU_EVENT_DISABLE_TIMING)}));
}

CUresult cuEventDestroy(CUevent event) { DRIVER(events.remove(&own(event), CUDA_ERROR_INVALID_HANDLE)); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  DRIVER({
    forbid_in_capture("an event");
    own(event);
    launch(stream, [event] { event->time = Clock::now(); });
    event->stream = stream;
    std::lock_guard lock(stream->mutex);
    event->place = stream->queued;
    event->follows = stream->follows;
    event->follows[stream] = event->place;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  DRIVER({
    forbid_in_capture("an event");
    REQUIRE(own(event).stream, CUDA_ERROR_INVALID_VALUE, "the event has no record, so nothing would wait");
    launch(stream, [other = event->stream, place = event->place] { run_until(*other, place); });
    std::lock_guard lock(stream->mutex);
    for (auto [other, place] : event->follows) stream->follows[other] = std::max(stream->follows[other], place);
  });
}

CUresult cuEventSynchronize(CUevent event) { DRIVER(if (own(event).stream) run_until(*event->stream, event->place)); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  DRIVER({
    for (CUevent event : {start, end}) {
      REQUIRE(own(event).timed && event->stream, CUDA_ERROR_INVALID_HANDLE, "the event has no timing or no record");
      REQUIRE(event->stream->done >= event->place, CUDA_ERROR_NOT_READY, "nobody has waited for the event");
    }
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  });
}
