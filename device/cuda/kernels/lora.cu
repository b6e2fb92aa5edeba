// LoRA: its first half under dropout, and both halves in one kernel. The mask is hashed in registers and never stored.
// blockIdx.z picks a copy of A and the block of rows that it serves.
#include "tile.cuh"

// The rows of A that a block holds at once, in sixteens: 1 to 4.
#ifndef RANK_TILES
#define RANK_TILES 3
#endif

// These sizes are repeated in lora.go.
constexpr int RANKS = 16 * RANK_TILES;
constexpr int SHRINK_ROWS = 32;
constexpr int BACKWARD_ROWS = 64, BACKWARD_COLS = 128;

// Mirrors loraArguments.
struct LoRA {
  Narrow a;
  Whole keys;
  int rows, in, rank;  // of one copy
  u32 site, threshold;
  float scale;  // with dropout's 1 / (1 − rate)

  INLINE int first_row() const { return blockIdx.z * rows; }
  INLINE const bf16* a_row(int r) const { return a.at(blockIdx.z * rank + r, 0); }

  // The next three follow device.Dropout.Keeps.
  static INLINE u32 hash(u32 base, u32 counter) {
    u32 x = base + counter * 0x9e3779b9u;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
  }

  INLINE u32 seed(int row) const { return threshold ? hash(*keys.at(first_row() + min(row, rows - 1), 0), site) : 0; }

  // Ones over the survivors of the pair at an even column.
  INLINE u32 mask(u32 seed, u32 col) const {
    u32 draws = hash(seed, col / 2);
    return ((draws & 0xffff) >= threshold ? 0xffffu : 0) | (draws >> 16 >= threshold ? 0xffff0000u : 0);
  }

  INLINE Pairs drop(Pairs x, u32 seed, int col) const {
    EACH(i, 4) x[i] &= mask(seed, col + 2 * i);
    return x;
  }
};

struct Target {
  const bf16* b;
  int column, out;

  INLINE const bf16* b_row(int row, int rank) const { return b + (blockIdx.z * out + row) * rank; }
};

// Mirrors targetArguments.
struct Targets {
  Target first, second, third;
  int count, rank;  // of each, a multiple of 16; together they are one block's RANKS

  // An array that a loop indexes would be copied to local memory.
  INLINE Target operator[](int i) const {
    Target t = first;
    if (i == 1) t = second;
    if (i == 2) t = third;
    return t;
  }
};

INLINE Pairs load_if(bool valid, const bf16* p) {
  Pairs v = {};
  if (valid) v = *(const Pairs*)p;
  return v;
}

// The warps split the input's columns. A product does not care in which order it takes them, so each
// lane feeds the tensor cores eight neighbouring columns of x and of A straight from global memory.
// keep(row, rank, value) also gets each element of the block's u.
template <class Keep>
INLINE void shrink_rows(Narrow u, Narrow x, const LoRA& l, Keep keep) {
  constexpr int M = SHRINK_ROWS / 16, N = RANKS / 8;
  // Rows lie an odd number of 32-byte steps apart, so that the four which half a warp stores fall in different banks.
  __shared__ Vector<float, 2> parts[WARPS][SHRINK_ROWS][RANKS / 2 + 4];
  int top = blockIdx.x * SHRINK_ROWS, first_rank = blockIdx.y * RANKS;

  // Rows and ranks past the end repeat the last, and are not stored.
  const bf16 *x_rows[2 * M], *a_rows[N];
  u32 seeds[2 * M];
  EACH(i, 2 * M) {
    int row = min(top + 8 * i + lane_row(), l.rows - 1);
    x_rows[i] = x.at(l.first_row() + row, 0), seeds[i] = l.seed(row);
  }
  EACH(n, N) a_rows[n] = l.a_row(min(first_rank + 8 * n + lane_row(), l.rank - 1));

  float sums[M][N][4] = {};
  for (int start = 32 * warp(); start < l.in; start += 32 * WARPS) {
    int col = start + 4 * lane_col();
    Pairs xs[2 * M], as[N];
    EACH(i, 2 * M) xs[i] = load_if(col < l.in, x_rows[i] + col);
    EACH(n, N) as[n] = load_if(col < l.in, a_rows[n] + col);
    EACH(i, 2 * M) xs[i] = l.drop(xs[i], seeds[i], col);
    EACH(k, 2) EACH(m, M) {
      u32 a[4] = {xs[2 * m][2 * k], xs[2 * m + 1][2 * k], xs[2 * m][2 * k + 1], xs[2 * m + 1][2 * k + 1]};
      EACH(n, N) mma(sums[m][n], a, as[n][2 * k], as[n][2 * k + 1]);
    }
  }

  EACH(m, M) EACH(n, N) EACH(half, 2) {
    parts[warp()][16 * m + 8 * half + lane_row()][4 * n + lane_col() / 2] = {{sums[m][n][2 * half], sums[m][n][2 * half + 1]}};
  }
  __syncthreads();
  for (int i = threadIdx.x; i < SHRINK_ROWS * RANKS; i += THREADS) {
    int row = i / RANKS, r = i % RANKS;
    float sum = 0;
    EACH(w, WARPS) sum += parts[w][row][r / 2][r % 2];
    bf16 value = (bf16)pack(l.scale * sum, 0);
    if (top + row < l.rows && first_rank + r < l.rank) *u.at(l.first_row() + top + row, first_rank + r) = value;
    keep(row, r, value);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) shrink(Narrow u, Narrow x, LoRA l) {
  shrink_rows(u, x, l, [](int, int, bf16) {});
}

// Both halves. For the second, the warps split the output's columns. Each takes 32 rows of B in such
// an order that a lane's sums are eight neighbouring columns of y.
extern "C" __global__ void __launch_bounds__(THREADS, 3) adapt(Narrow y, Narrow u, Narrow x, LoRA l, Targets targets) {
  constexpr int M = SHRINK_ROWS / 16;
  __shared__ Tile<SHRINK_ROWS, RANKS> u_tile;
  shrink_rows(u, x, l, [&](int row, int r, bf16 value) { u_tile.at[row][r] = value; });
  __syncthreads();

  for (int i = 0; i < targets.count; i++) {
    Target target = targets[i];
    int out = target.out;
    for (int left = 32 * warp(); left < out; left += 32 * WARPS) {
      float sums[M][4][4] = {};
      for (int k = 0; k < targets.rank; k += 16) {
        u32 a[M][4], b[4][2];
        EACH(n, 4) {
          const bf16* row = target.b_row(min(left + lane_row() / 2 * 8 + 2 * n + lane_row() % 2, out - 1), targets.rank);
          EACH(e, 2) b[n][e] = *(const u32*)(row + k + 8 * e + lane_col());
        }
        u_tile.operand(a, 0, i * targets.rank + k);
        EACH(m, M) EACH(n, 4) mma(sums[m][n], a[m], b[n][0], b[n][1]);
      }
      EACH(m, M) EACH(half, 2) {
        int row = blockIdx.x * SHRINK_ROWS + 16 * m + 8 * half + lane_row(), col = left + 4 * lane_col();
        Pairs v;
        EACH(n, 4) v[n] = pack(sums[m][n][2 * half], sums[m][n][2 * half + 1]);
        if (row < l.rows && col < out) *(Pairs*)y.at(l.first_row() + row, target.column + col) = v;
      }
    }
  }
}

// A lane's two rows of a block of dx. Their seeds are loaded first, so that no store waits for them.
struct MaskedRows {
  int first;
  u32 seeds[2];

  INLINE MaskedRows(const LoRA& l, int top) : first(top + 16 * warp() + lane_row()), seeds{l.seed(first), l.seed(first + 8)} {}

  // Stores scale · mask ⊙ sums, from a column on.
  INLINE void store(Narrow dx, const LoRA& l, int left, float (&sums)[BACKWARD_COLS / 8][4]) const {
    EACH(half, 2) {
      int row = first + 8 * half;
      EACH(n, BACKWARD_COLS / 8) {
        u32 mask = l.mask(seeds[half], left + 8 * n + lane_col());
        if (!(mask & 1)) sums[n][2 * half] = 0;
        if (!(mask >> 31)) sums[n][2 * half + 1] = 0;
      }
      store_row(dx.at(l.first_row() + row, left), row < l.rows ? l.in - left : 0, sums, half, l.scale);
    }
  }
};

// dx = scale · mask ⊙ (du A). Here and in shrink_backward_weight, du is padded with zeros to a multiple of 8 columns.
extern "C" __global__ void __launch_bounds__(THREADS) shrink_backward_input(Narrow dx, Narrow du, LoRA l) {
  constexpr int N = BACKWARD_COLS / 8;
  __shared__ Tile<BACKWARD_ROWS, RANKS> du_tile;
  __shared__ Tile<RANKS, BACKWARD_COLS> a_tile;
  int top = blockIdx.x * BACKWARD_ROWS, left = blockIdx.y * BACKWARD_COLS;
  MaskedRows rows(l, top);

  float sums[1][N][4] = {};
  for (int first = 0; first < l.rank; first += RANKS) {
    du_tile.fetch(l.rows - top, l.rank - first, [&](int r, int c) { return du.at(l.first_row() + top + r, first + c); });
    a_tile.fetch(l.rank - first, l.in - left, [&](int r, int c) { return l.a_row(first + r) + left + c; });
    copy_commit();
    copy_wait<0>();
    __syncthreads();
    EACH(k, RANK_TILES) {
      u32 a[1][4];
      du_tile.operand(a, 16 * warp(), 16 * k);
      a_tile.multiply(sums, a, 16 * k, 0);
    }
    __syncthreads();
  }
  rows.store(dx, l, left, sums[0]);
}

// Its size is repeated in adapt.go.
struct Stage {
  Tile<BACKWARD_ROWS, BACKWARD_COLS> wide;  // of dy, or of A
  Tile<BACKWARD_COLS, RANKS> b;
};

// Calls use(stage, left) for each BACKWARD_COLS of so many columns, while fetch brings the next.
template <class Fetch, class Use>
INLINE void sweep(int cols, Fetch fetch, Use use) {
  Stage* stages = (Stage*)dynamic_shared();
  __syncthreads();
  fetch(stages[0], 0);
  for (int left = 0, turn = 0; left < cols; left += BACKWARD_COLS, turn ^= 1) {
    copy_commit();
    copy_wait<0>();
    __syncthreads();
    if (left + BACKWARD_COLS < cols) fetch(stages[turn ^ 1], left + BACKWARD_COLS);
    use(stages[turn], left);
  }
}

// du = dy B, and from its registers dx as above.
extern "C" __global__ void __launch_bounds__(THREADS, 2) adapt_backward(Narrow dx, Narrow du, Narrow dy, LoRA l, Targets targets) {
  int top = blockIdx.x * BACKWARD_ROWS, own = 16 * warp();
  MaskedRows rows(l, top);

  float ranks[RANK_TILES][1][2][4] = {};
  for (int i = 0; i < targets.count; i++) {
    Target target = targets[i];
    int out = target.out, column = target.column, rank = targets.rank;
    const bf16* b = target.b_row(0, rank);
    auto fetch = [&](Stage& stage, int left) {
      stage.wide.fetch(l.rows - top, out - left, [&](int r, int c) { return dy.at(l.first_row() + top + r, column + left + c); });
      stage.b.fetch(out - left, rank, [&](int r, int c) { return b + ((left + r) * rank + c); });
    };
    sweep(out, fetch, [&](const Stage& stage, int) {
      u32 a[BACKWARD_COLS / 16][1][4];
      EACH(k, BACKWARD_COLS / 16) stage.wide.operand(a[k], own, 16 * k);
      EACH(j, RANK_TILES) {
        int r = 16 * j - i * rank;
        if (r >= 0 && r < rank) EACH(k, BACKWARD_COLS / 16) stage.b.multiply(ranks[j], a[k], 16 * k, r);
      }
    });
  }
  EACH(j, RANK_TILES) EACH(half, 2) {
    int row = rows.first + 8 * half;
    store_row(du.at(l.first_row() + row, 16 * j), row < l.rows ? 16 : 0, ranks[j][0], half, 1);
  }

  auto fetch = [&](Stage& stage, int left) { stage.wide.fetch(RANKS, l.in - left, [&](int r, int c) { return l.a_row(r) + left + c; }); };
  sweep(l.in, fetch, [&](const Stage& stage, int left) {
    float sums[1][BACKWARD_COLS / 8][4] = {};
    EACH(j, RANK_TILES) stage.wide.multiply_sums(sums, ranks[j], 16 * j);
    rows.store(dx, l, left, sums[0]);
  });
}

// One part of duᵀ (mask ⊙ x), from every splits-th tile of rows. Each part is shaped as A.
extern "C" __global__ void __launch_bounds__(THREADS) shrink_backward_weight(Wide parts, int splits, Narrow du, Narrow x, LoRA l) {
  constexpr int WARP_COLS = BACKWARD_COLS / WARPS, PER_ROW = BACKWARD_COLS / 8, DEPTH = THREADS / PER_ROW, ROUNDS = BACKWARD_ROWS / DEPTH;
  __shared__ Tile<BACKWARD_ROWS, RANKS> du_tile;
  __shared__ Tile<BACKWARD_ROWS, BACKWARD_COLS> x_tile;
  int split = blockIdx.x % splits, first_rank = blockIdx.x / splits * RANKS, left = blockIdx.y * BACKWARD_COLS;
  int own_row = threadIdx.x / PER_ROW, own_col = threadIdx.x % PER_ROW * 8;

  float sums[RANK_TILES][WARP_COLS / 8][4] = {};
  for (int top = split * BACKWARD_ROWS; top < l.rows; top += splits * BACKWARD_ROWS) {
    du_tile.fetch(l.rows - top, l.rank - first_rank, [&](int r, int c) { return du.at(l.first_row() + top + r, first_rank + c); });
    copy_commit();
    Pairs xs[ROUNDS];
    u32 seeds[ROUNDS];
    EACH(i, ROUNDS) {
      int row = top + i * DEPTH + own_row;
      xs[i] = load_if(row < l.rows && left + own_col < l.in, x.at(l.first_row() + row, left + own_col));
      seeds[i] = l.seed(row);
    }
    EACH(i, ROUNDS) *(Pairs*)&x_tile.at[i * DEPTH + own_row][own_col] = l.drop(xs[i], seeds[i], left + own_col);
    copy_wait<0>();
    __syncthreads();
    EACH(k, BACKWARD_ROWS / 16) {
      u32 a[RANK_TILES][4];
      du_tile.operand_trans(a, 16 * k, 0);
      x_tile.multiply(sums, a, 16 * k, warp() * WARP_COLS);
    }
    __syncthreads();
  }

  int col = left + warp() * WARP_COLS;
  EACH(m, RANK_TILES) EACH(half, 2) {
    int r = first_rank + 16 * m + 8 * half + lane_row();
    if (r < l.rank) store_row(parts.at((split * gridDim.z + blockIdx.z) * l.rank + r, col), l.in - col, sums[m], half);
  }
}
