// Cross-entropy. A block takes a row: one pass finds its softmax's terms, and a second writes the gradient over it.
#include "matrix.cuh"

// Some logits in brief: the largest, where it first stands, and Σ exp(logit − top).
struct Summary {
  float top, sum;
  int token;
};

// Its top is finite so that a logit of −∞ gives no NaN.
INLINE Summary nothing() { return {-3.4e38f, 0, 0}; }

INLINE Summary warp_summary(Summary mine) {
  float top = lane_max(mine.top);
  int token = mine.top == top ? mine.token : 0x7fffffff;
  for (int mask = 16; mask > 0; mask /= 2) token = min(token, shuffle_xor(token, mask));
  return {top, lane_sum(mine.sum * fast_exp(mine.top - top)), token};
}

extern "C" __global__ void __launch_bounds__(1024) cross_entropy(int vocabulary, float scale, Wide scores, Either logits, Whole targets, Signals* signals) {
  __shared__ Summary warps[32];
  int row = blockIdx.x, first = threadIdx.x * WIDTH, step = blockDim.x * WIDTH;
  int target = *targets.at(row, 0);
  if (target >= vocabulary) {
    signals->bad_token = 1;
    return;
  }
  float wanted = target < 0 ? 0 : logits.one(row, target);

  Summary all = nothing();
#pragma unroll 2
  for (int col = first; col < vocabulary; col += step) {
    Values v = logits.get(row, col);
    float top = all.top;
    EACH(i, WIDTH) if (v[i] > top) top = v[i], all.token = col + i;
    all.sum *= fast_exp(all.top - top);
    all.top = top;
    EACH(i, WIDTH) all.sum += fast_exp(v[i] - top);
  }
  all = warp_summary(all);
  if (lane() == 0) warps[threadIdx.x / 32] = all;
  __syncthreads();
  all = nothing();
  if (lane() < int(blockDim.x / 32)) all = warps[lane()];
  all = warp_summary(all);

  if (threadIdx.x == 0) {
    float log_sum = fast_log2(all.sum) * LN2;
    *scores.at(row, 0) = target < 0 ? 0 : all.top - wanted + log_sum;
    *scores.at(row, 1) = all.token;
    *scores.at(row, 2) = -log_sum;
  }
  if (scale == 0) return;

  // Backwards, because the row's end is what L2 most likely still holds.
  float share = scale / all.sum;
  for (int col = first + (vocabulary - 1) / step * step; col >= 0; col -= step) {
    if (col >= vocabulary) continue;
    Values v = {};
    if (target >= 0) {
      v = logits.get(row, col);
      EACH(i, WIDTH) v[i] = share * fast_exp(v[i] - all.top) - (col + i == target ? scale : 0);
    }
    logits.set(row, col, v);
  }
}
