// The instructions that a warp runs together, and asynchronous copies, as the PTX manual defines them.
#include <cstring>

#include "block.h"

// A lane returns to the instruction before the one that the last lane called from, so the
// processor's stack of return addresses is always wrong. It predicts a jump from its history.
#define RETURNS_BY_JUMP [[gnu::function_return("thunk-extern")]]
asm(R"(
  .pushsection .text
__x86_return_thunk:
  pop %rcx
  jmp *%rcx
  .popsection
)");

namespace standin {
namespace {

// Waits for all 32 lanes. The last to arrive runs complete.
template <class Complete>
void meet(Instruction instruction, Complete complete) {
  Warp& warp = block->warp();
  if (warp.arrived && warp.instruction != instruction) {
    block->fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lanes of a warp wait in different instructions");
  }
  warp.instruction = instruction;
  if (++warp.arrived < kWarpSize) return block->sleep();
  complete();
  warp.arrived = 0;
  warp.runnable = ~0u;
  warp.met = block->clock += kTick;
}

float low(unsigned pair) { return __builtin_bit_cast(float, pair << 16); }
float high(unsigned pair) { return __builtin_bit_cast(float, pair & 0xffff0000); }

void check_aligned(const void* address, const char* what) {
  if (uintptr_t(address) % 16) block->fail(CUDA_ERROR_MISALIGNED_ADDRESS, "%s at %p is not aligned to 16 bytes", what, address);
}

}  // namespace

void sync_warp() {
  meet(Instruction::kSync, [] { block->warp().fenced = block->clock + kTick; });
}

RETURNS_BY_JUMP unsigned shuffle_xor(unsigned value, int mask) {
  Warp& warp = block->warp();
  unsigned lane = block->lane();
  warp.values[lane] = value;
  meet(Instruction::kShuffle, [&] { memcpy(warp.shuffled, warp.values, sizeof warp.values); });
  return warp.shuffled[(lane ^ mask) % kWarpSize];
}

// "Matrix Fragments for mma.m16n8k16 with floating point type": the lanes form 8 groups of 4.
// A group holds two rows of A and C, 8 apart, and one column of B. A lane holds neighbouring
// pairs of them, 8 apart.
RETURNS_BY_JUMP Floats multiply(Words a, unsigned b0, unsigned b1) {
  Warp& warp = block->warp();
  unsigned group = block->lane() / 4, pair = block->lane() % 4;
  warp.a[pair][group] = a[0], warp.a[pair][group + 8] = a[1];
  warp.a[pair + 4][group] = a[2], warp.a[pair + 4][group + 8] = a[3];
  warp.b[pair][group] = b0, warp.b[pair + 4][group] = b1;
  meet(Instruction::kMma, [&] {
    using Pairs = unsigned __attribute__((vector_size(64)));
    using Column = float __attribute__((vector_size(64)));
    Column sums[8] = {};
    for (int k = 0; k < 8; k++) {
      Pairs pairs = *(Pairs*)warp.a[k];
      Column lows = Column(pairs << 16), highs = Column(pairs & 0xffff0000);
      for (int n = 0; n < 8; n++) sums[n] += lows * low(warp.b[k][n]) + highs * high(warp.b[k][n]);
    }
    memcpy(warp.product, sums, sizeof sums);
  });
  const float *even = warp.product[2 * pair], *odd = warp.product[2 * pair + 1];
  return Floats{even[group], odd[group], even[group + 8], odd[group + 8]};
}

// "ldmatrix": a group of 4 lanes gets one row of each matrix, or with .trans one column.
RETURNS_BY_JUMP Words load_matrices(const void* row, bool transposed) {
  Warp& warp = block->warp();
  unsigned number = block->thread->number, group = block->lane() / 4, pair = block->lane() % 4 * 2;
  check_aligned(row, "a row of ldmatrix");
  warp.rows[block->lane()] = row;
  meet(transposed ? Instruction::kLoadTransposed : Instruction::kLoad, [&] {
    for (int lane = 0; lane < kWarpSize; lane++) {
      block->check_shared(warp.rows[lane], 16, false, number / kWarpSize * kWarpSize + lane);
      memcpy(warp.matrices[lane], warp.rows[lane], 16);
    }
  });
  auto word = [&](int i) {
    auto* matrix = &warp.matrices[8 * i];
    return transposed ? matrix[pair][group] | unsigned(matrix[pair + 1][group]) << 16
                      : matrix[group][pair] | unsigned(matrix[group][pair + 1]) << 16;
  };
  return Words{word(0), word(1), word(2), word(3)};
}

// A copy may land at any time until it is waited for, so it counts as a write at both ends
// of that time, and the destination is poison in between.
void copy_async(void* shared, const void* global, bool valid) {
  Thread& thread = *block->thread;
  check_aligned(shared, "the destination of cp.async");
  block->check_shared(shared, 16, true, thread.number);
  if (valid) {
    check_aligned(global, "the source of cp.async");
    block->check_global(global, 16, false);
  }
  for (int i = 0; i < 4; i++) static_cast<unsigned*>(shared)[i] = 0x7fff7fff;
  thread.copies.push_back({shared, valid ? global : nullptr, thread.groups});
}

void copy_commit() { block->thread->groups++; }

void copy_wait(int pending) {
  Thread& thread = *block->thread;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.groups - pending; ++copy) {
    block->check_shared(copy->to, 16, true, thread.number);
    copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace standin
