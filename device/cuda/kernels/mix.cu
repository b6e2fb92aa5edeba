// The aggregator. A warp takes a token, and its lane s holds what belongs to stream s.
#include "matrix.cuh"

INLINE Values with_bias(Narrow hidden, Wide biases, int row, int col) {
  Values v = hidden.get(row, col), bias = biases.get(0, col);
  EACH(i, WIDTH) v[i] += bias[i];
  return v;
}

INLINE Values activation(Narrow hidden, Wide biases, int row, int col) {
  Values v = with_bias(hidden, biases, row, col);
  EACH(i, WIDTH) v[i] = silu(v[i]);
  return v;
}

INLINE float smoothed(float prob, float smoothing, int streams) { return (1 - smoothing) * prob + smoothing / streams; }

extern "C" __global__ void __launch_bounds__(BLOCK) mix(int rows, int d, int streams, float smoothing, Narrow y, Wide probs, Narrow act, Narrow hidden, Narrow states, Wide hidden_bias, Wide weight, Wide bias) {
  __shared__ float all_shares[BLOCK / 32][32];
  int row = warp_in_grid();
  float* shares = all_shares[warp()];
  if (row >= rows) return;

  float score = -infinity();
  for (int s = 0; s < streams; s++) {
    float sum = 0;
    for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) sum += dot(activation(hidden, hidden_bias, row, col), weight.get(s, col));
    sum = lane_sum(sum);
    if (lane() == s) score = sum + *bias.at(0, s);
  }
  float prob = fast_exp(score - lane_max(score));
  prob /= lane_sum(prob);
  if (lane() < streams) *probs.at(row, lane()) = prob;
  shares[lane()] = smoothed(prob, smoothing, streams);
  sync_warp();

  for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) {
    Values sum = {};
    for (int s = 0; s < streams; s++) {
      Values state = states.get(row, s * d + col);
      EACH(i, WIDTH) sum[i] += shares[s] * state[i];
    }
    act.set(row, col, activation(hidden, hidden_bias, row, col));
    y.set(row, col, sum);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK) mix_backward(int rows, int d, int streams, float smoothing, Narrow d_states, Narrow d_hidden, Narrow d_scores, Narrow dy, Wide probs, Narrow hidden, Narrow states, Wide hidden_bias, Wide weight) {
  __shared__ float all_slopes[BLOCK / 32][32];
  int row = warp_in_grid();
  float* slopes = all_slopes[warp()];
  if (row >= rows) return;

  float d_prob = 0;
  for (int s = 0; s < streams; s++) {
    float share = smoothed(*probs.at(row, s), smoothing, streams), sum = 0;
    for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) {
      Values grad = dy.get(row, col);
      sum += dot(grad, states.get(row, s * d + col));
      EACH(i, WIDTH) grad[i] *= share;
      d_states.set(row, s * d + col, grad);
    }
    sum = lane_sum(sum);
    if (lane() == s) d_prob = (1 - smoothing) * sum;
  }
  float prob = lane() < streams ? *probs.at(row, lane()) : 0;
  float d_score = prob * (d_prob - lane_sum(prob * d_prob));
  if (lane() < streams) *d_scores.at(row, lane()) = (bf16)pack(d_score, 0);
  slopes[lane()] = d_score;
  sync_warp();

  for (int col = lane() * WIDTH; col < d; col += 32 * WIDTH) {
    Values grad = {}, input = with_bias(hidden, hidden_bias, row, col);
    for (int s = 0; s < streams; s++) {
      Values w = weight.get(s, col);
      EACH(i, WIDTH) grad[i] += slopes[s] * w[i];
    }
    EACH(i, WIDTH) grad[i] *= silu_slope(input[i]);
    d_hidden.set(row, col, grad);
  }
}
