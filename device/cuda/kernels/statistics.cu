// Column sums, whitening, Barlow Twins and the diversity index.
#include "matrix.cuh"

// Sets row blockIdx.y of parts to the sum of term(row, col) over the block's share of the rows.
// The block is lanes vectors wide.
template <class Term>
INLINE void sum_columns(int rows, int cols, int lanes, Wide parts, Term term) {
  __shared__ float sums[BLOCK * WIDTH];
  int thread = threadIdx.x, depth = BLOCK / lanes, span = lanes * WIDTH, start = blockIdx.x * span;
  int col = start + thread % lanes * WIDTH;
  Values sum = {};
  if (col < cols) {
    for (int row = blockIdx.y * depth + thread / lanes; row < rows; row += gridDim.y * depth) {
      Values v = term(row, col);
      EACH(i, WIDTH) sum[i] += v[i];
    }
  }
  EACH(i, WIDTH) sums[thread * WIDTH + i] = sum[i];
  __syncthreads();
  if (thread < span && start + thread < cols) {
    float total = 0;
    for (int i = 0; i < depth; i++) total += sums[i * span + thread];
    *parts.at(blockIdx.y, start + thread) = total;
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK) sum_rows(int rows, int cols, int lanes, Wide parts, Either x, Either y) {
  sum_columns(rows, cols, lanes, parts, [=](int row, int col) {
    Values v = x.get(row, col);
    if (y.data) {
      Values factor = y.get(row, col);
      EACH(i, WIDTH) v[i] *= factor[i];
    }
    return v;
  });
}

INLINE Values centred(Narrow x, Wide sums, float count, int row, int col) {
  Values v = x.get(row, col), sum = sums.get(0, col);
  EACH(i, WIDTH) v[i] -= sum[i] / count;
  return v;
}

extern "C" __global__ void __launch_bounds__(BLOCK) spread(int rows, int cols, int lanes, Wide parts, Narrow x, Wide sums, float count) {
  sum_columns(rows, cols, lanes, parts, [=](int row, int col) {
    Values v = centred(x, sums, count, row, col);
    EACH(i, WIDTH) v[i] *= v[i];
    return v;
  });
}

INLINE float deviation(float squares, float count) { return sqrtf(squares / fmaxf(count - 1, 1)); }

extern "C" __global__ void __launch_bounds__(BLOCK) whiten(int rows, int cols, Narrow z, Narrow x, Wide sums, Wide squares, float count, float epsilon) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  Values v = centred(x, sums, count, row, col), square = squares.get(0, col);
  EACH(i, WIDTH) v[i] *= fast_rcp(deviation(square[i], count) + epsilon);
  z.set(row, col, v);
}

extern "C" __global__ void __launch_bounds__(BLOCK) whiten_backward(int rows, int cols, Narrow dx, Wide dz, Narrow z, Wide dots, Wide squares, float count, float epsilon) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  Values grad = dz.get(row, col), v = z.get(row, col), along = dots.get(0, col), square = squares.get(0, col);
  EACH(i, WIDTH) {
    float s = deviation(square[i], count);
    grad[i] *= fast_rcp(s + epsilon);
    if (s > 0) grad[i] -= v[i] * along[i] * fast_rcp((count - 1) * s);
  }
  dx.set(row, col, grad);
}

INLINE Values off_target(Wide c, int d, float diagonal, int row, int col) {
  Values v = c.get(row, col);
  EACH(i, WIDTH) if (col + i == row % d) v[i] -= diagonal;
  return v;
}

// In both of Barlow's kernels a warp takes a row of c.
extern "C" __global__ void __launch_bounds__(BLOCK) barlow_squares(int rows, int d, float diagonal, Wide squares, Wide c) {
  int row = warp_in_grid();
  if (row >= rows) return;
  float sum = 0;
  for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) {
    Values v = off_target(c, d, diagonal, row, col);
    sum += dot(v, v);
  }
  sum = lane_sum(sum);
  if (lane() == 0) *squares.at(row, 0) = sum;
}

extern "C" __global__ void __launch_bounds__(BLOCK) barlow(int rows, int d, float diagonal, Narrow g, Wide norms, Wide squares, Wide c) {
  int row = warp_in_grid(), pair = row / d;
  if (row >= rows) return;
  float sum = 0;
  for (int i = lane(); i < d; i += 32) sum += *squares.at(pair * d + i, 0);
  float norm = sqrtf(lane_sum(sum)), scale = norm == 0 ? 0 : 1 / norm;
  if (row % d == 0 && lane() == 0) *norms.at(pair, 0) = norm;
  for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) {
    Values v = off_target(c, d, diagonal, row, col);
    EACH(i, WIDTH) v[i] *= scale;
    g.set(row, col, v);
  }
}

// A warp takes a token.
extern "C" __global__ void __launch_bounds__(BLOCK) cosines(int rows, int d, int streams, Wide out, Narrow z) {
  int row = warp_in_grid(), pair = 0;
  if (row >= rows) return;
  for (int s = 0; s < streams; s++) {
    for (int t = s + 1; t < streams; t++, pair++) {
      float ab = 0, aa = 0, bb = 0;
      for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) {
        Values a = z.get(row, s * d + col), b = z.get(row, t * d + col);
        ab += dot(a, b), aa += dot(a, a), bb += dot(b, b);
      }
      ab = lane_sum(ab), aa = lane_sum(aa), bb = lane_sum(bb);
      if (lane() == 0) *out.at(row, pair) = aa == 0 || bb == 0 ? 0 : ab / aa * (ab / bb);
    }
  }
}
