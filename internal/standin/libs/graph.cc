// Graphs, made by capturing one stream. A node keeps the arguments that it was captured with.
#include <memory>

#include "standin.h"

struct CUgraph_st {
  CUcontext context;
  uint64_t frees;  // the context's, at the capture
  std::vector<standin::Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace standin {
namespace {

Handles<CUgraph_st> graphs;
Handles<CUgraphExec_st> executables;

struct Capture {
  CUstream stream;
  std::vector<Work> nodes;
  bool invalidated;
};

thread_local std::unique_ptr<Capture> capture;

}  // namespace

bool captured(CUstream stream, Work& work) {
  if (!capture || capture->stream != stream) return false;
  REQUIRE(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call has spoilt the capture");
  capture->nodes.push_back(std::move(work));
  return true;
}

void forbid_in_capture(const char* what) {
  if (!capture) return;
  capture->invalidated = true;
  refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s during a capture", what);
}

}  // namespace standin

using namespace standin;

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  DRIVER({
    REQUIRE(&context_of(stream) == &current(), CUDA_ERROR_INVALID_CONTEXT, "the stream is of another context");
    REQUIRE(!capture, CUDA_ERROR_ILLEGAL_STATE, "this thread is capturing already");
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CUDA_ERROR_NOT_SUPPORTED,
            "the global mode fails the calls of other GPUs' threads, and the relaxed one hides mistakes");
    capture.reset(new Capture{stream, {}, false});
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  DRIVER({
    *graph = nullptr;
    REQUIRE(capture && capture->stream == stream, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "this thread is not capturing the stream");
    std::unique_ptr<Capture> ended = std::move(capture);
    REQUIRE(!ended->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call has spoilt the capture");
    *graph = graphs.add(new CUgraph_st{&current(), current().frees, std::move(ended->nodes)});
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  DRIVER({
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "flags have no stand-in");
    *executable = executables.add(new CUgraphExec_st{graphs.get(graph, CUDA_ERROR_INVALID_VALUE)});
    current().graphs++;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  DRIVER({
    forbid_in_capture("a graph's launch");
    REQUIRE(executables.get(executable, CUDA_ERROR_INVALID_VALUE).context == &current(), CUDA_ERROR_INVALID_CONTEXT,
            "the graph is of another context");
    REQUIRE(executable->frees == current().frees, CUDA_ERROR_INVALID_VALUE, "memory that the graph may use has been freed");
    for (const Work& node : executable->nodes) launch(stream, node);
  });
}

CUresult cuGraphDestroy(CUgraph graph) { DRIVER(graphs.remove(graph, CUDA_ERROR_INVALID_VALUE); graph->nodes = {}); }

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  DRIVER(executables.remove(executable, CUDA_ERROR_INVALID_VALUE); executable->nodes = {}; executable->context->graphs--);
}
