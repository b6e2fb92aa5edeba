// The instructions that a warp runs together, and asynchronous copies, as the PTX manual defines them.
#include <cstring>

#include "block.h"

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

unsigned shuffle_xor(unsigned value, int mask) {
  Warp& warp = block->warp();
  unsigned lane = block->lane();
  warp.values[lane] = value;
  meet(Instruction::kShuffle, [&] { memcpy(warp.shuffled, warp.values, sizeof warp.values); });
  return warp.shuffled[(lane ^ mask) % kWarpSize];
}

// "Matrix Fragments for mma.m16n8k16 with floating point type": the lanes form 8 groups of 4.
// A group holds two rows of A and C, 8 apart, and one column of B. A lane holds neighbouring
// pairs of them, 8 apart.
void mma(float* c, const unsigned* a, unsigned b0, unsigned b1) {
  Warp& warp = block->warp();
  unsigned group = block->lane() / 4, pair = block->lane() % 4 * 2;
  for (int i = 0; i < 4; i++) {
    float* into = &warp.a[group + i % 2 * 8][pair + i / 2 * 8];
    into[0] = low(a[i]), into[1] = high(a[i]);
    warp.c[group + i / 2 * 8][pair + i % 2] = c[i];
  }
  warp.b[pair][group] = low(b0), warp.b[pair + 1][group] = high(b0);
  warp.b[pair + 8][group] = low(b1), warp.b[pair + 9][group] = high(b1);
  meet(Instruction::kMma, [&] {
    using Row = float __attribute__((vector_size(32), may_alias));
    for (int row = 0; row < 16; row++) {
      Row sum = *(Row*)warp.c[row];
      for (int k = 0; k < 16; k++) sum += warp.a[row][k] * *(Row*)warp.b[k];
      *(Row*)warp.d[row] = sum;
    }
  });
  for (int i = 0; i < 4; i++) c[i] = warp.d[group + i / 2 * 8][pair + i % 2];
}

// "ldmatrix": a group of 4 lanes gets one row of each matrix, or with .trans one column.
void load_matrices(unsigned* m, const void* row, bool transposed) {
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
  for (int i = 0; i < 4; i++) {
    auto* matrix = &warp.matrices[8 * i];
    m[i] = transposed ? matrix[pair][group] | unsigned(matrix[pair + 1][group]) << 16
                      : matrix[group][pair] | unsigned(matrix[group][pair + 1]) << 16;
  }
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
