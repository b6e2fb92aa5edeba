// RMSNorm. A few neighbouring lanes share a run of n columns and read it twice, the second time from L1.
#include "matrix.cuh"

// This thread's share of its run. It is empty past the last row, since shuffles need whole warps.
struct Run {
  int row, start, first, end, step;
};

INLINE Run find_run(int rows, int runs_per_row, int n, int lanes) {
  u32 thread = blockIdx.x * BLOCK + threadIdx.x, run = thread / lanes;
  int row = run / runs_per_row;
  return {row, int(run % runs_per_row) * n, int(thread % lanes) * WIDTH, row < rows ? n : 0, lanes * WIDTH};
}

extern "C" __global__ void __launch_bounds__(BLOCK) rms_norm(int rows, int runs_per_row, int n, int lanes, float eps, Narrow y, Narrow x, Wide gains) {
  auto [row, start, first, end, step] = find_run(rows, runs_per_row, n, lanes);
  float squares = 0;
  for (int col = first; col < end; col += step) {
    Values v = x.get(row, start + col);
    squares += dot(v, v);
  }
  float scale = fast_rsqrt(lane_sum(squares, lanes) / n + eps);
  for (int col = first; col < end; col += step) {
    Values v = x.get(row, start + col), gain = gains.get(0, col);
    EACH(i, WIDTH) v[i] *= scale * gain[i];
    y.set(row, start + col, v);
  }
}

// With g = gain ⊙ dy, the gradient is scale · g − x · scale³ · mean(g ⊙ x).
extern "C" __global__ void __launch_bounds__(BLOCK) rms_norm_backward(int rows, int runs_per_row, int n, int lanes, float eps, Narrow dx, Narrow dy, Narrow x, Wide gains) {
  auto [row, start, first, end, step] = find_run(rows, runs_per_row, n, lanes);
  float squares = 0, along = 0;
  for (int col = first; col < end; col += step) {
    Values v = x.get(row, start + col), d = dy.get(row, start + col), gain = gains.get(0, col);
    squares += dot(v, v);
    EACH(i, WIDTH) along += gain[i] * d[i] * v[i];
  }
  float scale = fast_rsqrt(lane_sum(squares, lanes) / n + eps);
  float pull = lane_sum(along, lanes) / n * scale * scale;
  for (int col = first; col < end; col += step) {
    Values v = x.get(row, start + col), d = dy.get(row, start + col), gain = gains.get(0, col), sum = dx.get(row, start + col);
    EACH(i, WIDTH) sum[i] += scale * (gain[i] * d[i] - pull * v[i]);
    dx.set(row, start + col, sum);
  }
}
