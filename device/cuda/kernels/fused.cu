// SwiGLU inside its matrix product. The product is slower than cuBLASLt's, but its result goes to the
// gate without a trip through memory, and a processor's second block multiplies while the first stores.
#include "swiglu.cuh"
#include "tile.cuh"

// These sizes are repeated in swiglu.go. A block makes a square of the product, and a warp a quarter of it.
constexpr int SIDE = 128, HALF = SIDE / 2;
constexpr int DEPTH = 64;  // of the operands' tiles

using Square = Tile<SIDE, SIDE>;
using Sums = float[HALF / 16][HALF / 8][4];
using Operand = u32[HALF / 16][4];

// Blocks that run together lie in a band of rows, so that they share both operands in L2.
INLINE int top_row() { return (blockIdx.z * gridDim.x + blockIdx.x) * SIDE; }

// The weights [2·width, depth] of a square whose left half is gate's columns from left on, and whose
// right half is the same of up's. Rows past the last repeat it.
struct GateUpWeights {
  using Part = Tile<SIDE, DEPTH>;
  const bf16* data;
  int width, depth, left;

  INLINE void fetch(Part& part, int k) const {
    part.fetch(SIDE, depth - k, [&](u32 r, u32 c) { return data + ((r / HALF * width + min(int(left + r % HALF), width - 1)) * depth + k + c); });
  }
  static INLINE void multiply(const Part& part, Sums& sums, const Operand& a, int k, int col) { part.multiply_trans(sums, a, col, k); }
};

// The weights [depth, width] of a square of d_mid's columns from left on.
struct DownWeights {
  using Part = Tile<DEPTH, SIDE>;
  const bf16* data;
  int width, depth, left;

  INLINE void fetch(Part& part, int k) const {
    part.fetch(depth - k, width - left, [&](u32 r, u32 c) { return data + ((k + r) * width + left + c); });
  }
  static INLINE void multiply(const Part& part, Sums& sums, const Operand& a, int k, int col) { part.multiply(sums, a, k, col); }
};

// The block's square of the product, in bf16.
template <class Weights>
INLINE const Square& product(int rows, Narrow x, Weights w) {
  struct Stage {
    Tile<SIDE, DEPTH> x;
    typename Weights::Part w;
  };
  Stage* stages = (Stage*)dynamic_shared();
  const bf16* corner = x.at(top_row(), 0);
  auto fetch = [&](Stage& stage, int k) {
    stage.x.fetch(rows - top_row(), w.depth - k, [&](u32 r, u32 c) { return corner + (r * x.stride + c + k); });
    w.fetch(stage.w, k);
    copy_commit();
  };

  int own_row = warp() / 2 * HALF, own_col = warp() % 2 * HALF;
  Sums sums = {};
  fetch(stages[0], 0);
  for (int first = 0, turn = 0; first < w.depth; first += DEPTH, turn ^= 1) {
    copy_wait<0>();
    __syncthreads();
    if (first + DEPTH < w.depth) fetch(stages[turn ^ 1], first + DEPTH);
    EACH(k, DEPTH / 16) {
      Operand a;
      stages[turn].x.operand(a, own_row, 16 * k);
      w.multiply(stages[turn].w, sums, a, 16 * k, own_col);
    }
  }

  // Through shared memory, the sums change hands: each thread then has whole vectors of a row.
  Square& square = *(Square*)stages;
  __syncthreads();
  EACH(m, HALF / 16) EACH(n, HALF / 8) EACH(half, 2) {
    bf16* to = &square.at[own_row + 16 * m + 8 * half + lane_row()][own_col + 8 * n + lane_col()];
    *(u32*)to = pack(sums[m][n][2 * half], sums[m][n][2 * half + 1]);
  }
  __syncthreads();
  return square;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) project_swiglu(int rows, int width, int depth, Narrow mid, Narrow gate_up, Narrow x, Narrow w) {
  if (top_row() >= rows) return;
  int left = blockIdx.y * HALF;
  const Square& square = product(rows, x, GateUpWeights{w.data, width, depth, left});

  constexpr int PER_ROW = HALF / WIDTH;
  int c = threadIdx.x % PER_ROW * WIDTH, col = left + c;
  if (col >= width) return;
  for (int r = threadIdx.x / PER_ROW; r < min(SIDE, rows - top_row()); r += THREADS / PER_ROW) {
    int row = top_row() + r;
    Pairs gate = *(const Pairs*)&square.at[r][c], up = *(const Pairs*)&square.at[r][HALF + c];
    *(Pairs*)gate_up.at(row, col) = gate;
    *(Pairs*)gate_up.at(row, width + col) = up;
    mid.set(row, col, gated(unpack(gate), unpack(up)));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) project_swiglu_backward(int rows, int width, int depth, Narrow d_gate_up, Narrow gate_up, Narrow dy, Narrow down) {
  if (top_row() >= rows) return;
  int left = blockIdx.y * SIDE;
  const Square& d_mid = product(rows, dy, DownWeights{down.data, width, depth, left});

  // The sums' registers are free now, and hold all of a thread's loads at once.
  constexpr int PER_ROW = SIDE / WIDTH, SPACING = THREADS / PER_ROW, ROUNDS = SIDE / SPACING;
  int r = threadIdx.x / PER_ROW, c = threadIdx.x % PER_ROW * WIDTH, col = left + c;
  if (col >= width) return;
  Pairs gates[ROUNDS], ups[ROUNDS];
  EACH(i, ROUNDS) {
    const bf16* from = gate_up.at(min(top_row() + r + i * SPACING, rows - 1), col);
    gates[i] = *(const Pairs*)from, ups[i] = *(const Pairs*)(from + width);
  }
  EACH(i, ROUNDS) {
    int row = top_row() + r + i * SPACING;
    if (row < rows) set_gate_gradients(d_gate_up, row, col, width, load(&d_mid.at[r + i * SPACING][c]), unpack(gates[i]), unpack(ups[i]));
  }
}
