// Streams and events. Work runs as late as it may: on the thread that waits for it.
#include <chrono>
#include <deque>
#include <thread>

#include "standin.h"

using Clock = std::chrono::steady_clock;

struct CUstream_st {
  CUcontext context;
  std::recursive_mutex running;  // held while work runs
  std::mutex mutex;              // guards the two below
  std::deque<standin::Work> queue;
  uint64_t queued = 0;
  std::atomic<uint64_t> done{0};
};

struct CUevent_st {
  CUcontext context;
  bool timed;
  CUstream stream = nullptr;  // of the last record
  uint64_t place = 0;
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

void run_next(CUstream_st& stream) {
  Work work;
  {
    std::lock_guard lock(stream.mutex);
    work = std::move(stream.queue.front());
    stream.queue.pop_front();
  }
  if (!stream.context->sticky) {
    if (CUresult error = enter<CUresult>("on the stream", work)) stream.context->sticky = error;
  }
  stream.done++;
}

void run_until(CUstream_st& stream, uint64_t place) {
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
  std::lock_guard lock(stream->mutex);
  stream->queue.push_back(std::move(work));
  stream->queued++;
}

void launch(CUstream stream, Work work) {
  if (uint64_t end = queued(own(stream)); end - stream->done >= kQueueLimit) run_until(*stream, end - kQueueLimit / 2);
  enqueue(stream, std::move(work));
}

void synchronize(CUctx_st& context) {
  std::unique_lock lock(context.mutex);
  std::set<CUstream> all = context.streams;
  lock.unlock();
  for (CUstream stream : all) run_until(*stream, queued(*stream));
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
    own(event);
    launch(stream, [event] { event->time = Clock::now(); });
    event->stream = stream;
    event->place = queued(*stream);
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
