// Products on tensor cores, for blocks of four warps.
//
// A warp holds a [16·M, 8·N] matrix of sums as float c[M][N][4]. Element e of c[m][n] lies at
// row 16m + 8(e / 2) + lane_row() and column 8n + e % 2 + lane_col(). It holds 16 columns of
// a left operand as u32 a[M][4]: pair e lies at row 16m + 8(e % 2) + lane_row() and column
// 8(e / 2) + lane_col().
#pragma once
#include "matrix.cuh"

constexpr int WARPS = 4;
constexpr int THREADS = 32 * WARPS;

INLINE int lane_row() { return lane() / 4; }
INLINE int lane_col() { return lane() % 4 * 2; }

// A bf16 matrix in shared memory; COLS is a multiple of 16. Its rows lie an odd number of
// 16-byte steps apart, so that any eight in a row fall in different banks.
template <int ROWS, int COLS>
struct alignas(16) Tile {
  bf16 at[ROWS][COLS + 8];

  // Starts the block's copy of [rows, cols] elements, with zeros beyond them. source(r, c) is
  // an element's address, and cols is a multiple of 8.
  template <class Source>
  INLINE void fetch(int rows, int cols, Source source) {
    constexpr int PER_ROW = COLS / 8, VECTORS = ROWS * PER_ROW;
    u32 thread = fresh_thread();
    EACH(round, (VECTORS + THREADS - 1) / THREADS) {
      // The rows above are kept apart, so that the compiler sees a constant and spends no register on them.
      int above = round * THREADS / PER_ROW;
      u32 vector = round * THREADS % PER_ROW + thread;
      int row = vector / PER_ROW, col = vector % PER_ROW * 8;
      if (VECTORS % THREADS == 0 || row < ROWS - above)
        copy_async(&at[row][col] + above * (COLS + 8), source(above + row, col), row < rows - above && col < cols);
    }
  }

  // The addresses that load a 16 x 16 square as four matrices, going down first or across first.
  INLINE const bf16* down(int row, int col) const { return &at[row + lane() % 16][col + lane() / 16 * 8]; }
  INLINE const bf16* across(int row, int col) const { return &at[row + lane() % 8 + lane() / 16 * 8][col + lane() / 8 % 2 * 8]; }

  // Loads the left operand that starts at (row, col).
  template <int M>
  INLINE void operand(u32 (&a)[M][4], int row, int col) const {
    EACH(m, M) load_matrices(a[m], down(row + 16 * m, col));
  }

  // Loads the transpose of the [16, 16·M] matrix at (row, col) as a left operand.
  template <int M>
  INLINE void operand_trans(u32 (&a)[M][4], int row, int col) const {
    EACH(m, M) load_matrices_trans(a[m], across(row, col + 16 * m));
  }

  // c += a · the [16, 8·N] matrix at (row, col).
  template <int M, int N>
  INLINE void multiply(float (&c)[M][N][4], const u32 (&a)[M][4], int row, int col) const {
    EACH(n, N / 2) {
      u32 b[4];
      load_matrices_trans(b, down(row, col + 16 * n));
      EACH(m, M) mma(c[m][2 * n], a[m], b[0], b[1]), mma(c[m][2 * n + 1], a[m], b[2], b[3]);
    }
  }

  // c += a · the transpose of the [8·N, 16] matrix at (row, col).
  template <int M, int N>
  INLINE void multiply_trans(float (&c)[M][N][4], const u32 (&a)[M][4], int row, int col) const {
    EACH(n, N / 2) {
      u32 b[4];
      load_matrices(b, across(row + 16 * n, col));
      EACH(m, M) mma(c[m][2 * n], a[m], b[0], b[1]), mma(c[m][2 * n + 1], a[m], b[2], b[3]);
    }
  }

  // c += sums, rounded to bf16, · the [8·K, 8·N] matrix from this row on. The sums stay in registers.
  template <int M, int N, int K>
  INLINE void multiply_sums(float (&c)[M][N][4], const float (&sums)[M][K][4], int row) const {
    EACH(k, K / 2) {
      u32 a[M][4];
      EACH(m, M) EACH(e, 4) a[m][e] = pack(sums[m][2 * k + e / 2][e % 2 * 2], sums[m][2 * k + e / 2][e % 2 * 2 + 1]);
      multiply(c, a, row + 16 * k, 0);
    }
  }
};

// Stores the first cols of scale · this lane's upper (half 0) or lower row of c as bf16. Neighbouring
// lanes swap pairs first, so that each store fills whole 32-byte sectors.
template <int N>
INLINE void store_row(bf16* row, int cols, const float (&c)[N][4], int half, float scale) {
  bool odd = lane() % 2;
  EACH(n, N / 2) {
    u32 left = pack(scale * c[2 * n][2 * half], scale * c[2 * n][2 * half + 1]);
    u32 right = pack(scale * c[2 * n + 1][2 * half], scale * c[2 * n + 1][2 * half + 1]);
    u32 swapped = shuffle_xor(int(odd ? left : right), 1);
    int col = 16 * n + lane_col() + (odd ? 6 : 0);
    u64 four = u64(odd ? right : swapped) << 32 | (odd ? swapped : left);  // the compiler may store a Vector's halves apart
    if (col < cols) *(u64*)(row + col) = four;
  }
}

// The same in float32, with no scale.
template <int N>
INLINE void store_row(float* row, int cols, const float (&c)[N][4], int half) {
  EACH(n, N) {
    int col = 8 * n + lane_col();
    if (col < cols) *(Vector<float, 2>*)(row + col) = {{c[n][2 * half], c[n][2 * half + 1]}};
  }
}
