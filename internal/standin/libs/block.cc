// Runs a grid, block by block, and switches between a block's fibers.
#include "block.h"

#include <cstdarg>
#include <memory>

#ifndef __x86_64__
#error "the fiber switch is written for x86-64"
#endif

// swapcontext makes a system call, which would cost more than everything else here together.
extern "C" [[gnu::visibility("hidden")]] void switch_fiber(void** save_stack_pointer, void* stack_pointer);
asm(R"(
  .pushsection .text
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace standin {

[[gnu::tls_model("initial-exec")]] __thread Block* block;

namespace {

constexpr int kSavedRegisters = 6;

unsigned warp_count() { return (block->launch->threads + kWarpSize - 1) / kWarpSize; }

void wake_all() {
  for (unsigned w = 0; w < warp_count(); w++) {
    unsigned lanes = block->launch->threads - w * kWarpSize;
    block->warps[w].runnable = lanes >= kWarpSize ? ~0u : (1u << lanes) - 1;
  }
  block->at_barrier = 0;
  block->barrier = block->clock += kTick;
}

void thread_main() {
  block->launch->kernel->call(block->launch->arguments.data());
  if (++block->finished == block->launch->threads) switch_fiber(&block->thread->stack_pointer, block->host_stack_pointer);
  block->sleep();
}

void run_block(Block& b) {
  for (Shared* shared : {&b.dynamic_shared, &b.static_shared}) poison((void*)shared->begin, shared->size);
  for (unsigned i = 0; i < b.launch->threads; i++) {
    // thread_main starts as if it had been called: 8 bytes short of a multiple of 16.
    void** entry = (void**)(b.stacks[i] + kStackBytes) - 2;
    *entry = (void*)thread_main;
    Thread& thread = b.threads[i];
    thread.stack_pointer = entry - kSavedRegisters;
    thread.stack = {uintptr_t(b.stacks[i]), kStackBytes};
    thread.number = i;
    thread.copies.clear();
    thread.groups = 0;
  }
  for (unsigned w = 0; w < warp_count(); w++) b.warps[w].arrived = 0;
  wake_all();
  b.finished = 0;
  b.thread = b.threads;
  switch_fiber(&b.host_stack_pointer, b.thread->stack_pointer);
  if (b.failure.code) throw b.failure;
}

void watch(Shared& shared, Range range) {
  static_cast<Range&>(shared) = range;
  size_t cells = std::max(shared.writes.size(), range.size / 2 + 1);
  shared.writes.resize(cells);
  shared.reads.resize(cells);
}

}  // namespace

void Block::sleep() {
  Thread* self = thread;
  unsigned w = self->number / kWarpSize;
  warps[w].runnable &= ~(1u << lane());
  for (unsigned tried = 0; !warps[w].runnable; w = (w + 1) % warp_count()) {
    if (++tried > warp_count()) {
      fail(CUDA_ERROR_LAUNCH_FAILED, "deadlock: %u threads have returned, %u wait in __syncthreads and the rest for their warps",
           finished, at_barrier);
    }
  }
  thread = &threads[w * kWarpSize + __builtin_ctz(warps[w].runnable)];
  switch_fiber(&self->stack_pointer, thread->stack_pointer);
}

void Block::fail(CUresult code, const char* format, ...) {
  char why[300], where[200];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(why, sizeof why, format, arguments);
  va_end(arguments);
  snprintf(where, sizeof where, "%s, block (%u, %u, %u), thread %u: ", launch->name.c_str(), index.x, index.y, index.z, thread->number);
  failure = {code, std::string(where) + why};
  switch_fiber(&thread->stack_pointer, host_stack_pointer);
  __builtin_unreachable();
}

void run(const Launch& launch, CUctx_st& context) {
  thread_local std::unique_ptr<Block> own(new Block);
  Block& b = *(block = own.get());
  b.launch = &launch;
  b.failure = {};
  b.memory.clear();
  b.recent[0] = b.recent[1] = {};
  {
    std::lock_guard lock(context.mutex);
    for (auto& [begin, allocation] : context.allocations) {
      if (allocation.mapped) b.memory.push_back({begin, allocation.end - begin});
    }
  }
  watch(b.dynamic_shared, {uintptr_t(b.shared_bytes), launch.shared_bytes});
  watch(b.static_shared, launch.static_shared);

  // Every other launch goes backwards, so that a kernel which counts on an order shows it.
  thread_local bool backwards;
  backwards = !backwards;
  Dim3 grid = launch.grid;
  uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
  for (uint64_t i = 0; i < blocks; i++) {
    uint64_t n = backwards ? blocks - 1 - i : i;
    b.index = {unsigned(n % grid.x), unsigned(n / grid.x % grid.y), unsigned(n / grid.x / grid.y)};
    run_block(b);
  }
}

unsigned thread_index() { return block->thread->number; }
Dim3 block_index() { return block->index; }
Dim3 block_size() { return {block->launch->threads, 1, 1}; }
Dim3 grid_size() { return block->launch->grid; }
char* dynamic_shared() { return block->shared_bytes; }

void sync_block() {
  if (++block->at_barrier < block->launch->threads) return block->sleep();
  wake_all();
}

}  // namespace standin
