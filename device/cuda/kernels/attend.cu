// Attention's forward pass, with a running softmax: scores exist only in registers.
#include "attention.cuh"

// lse gets log₂ Σ exp(scale · score) for each query row.
extern "C" __global__ void __launch_bounds__(THREADS, 2) attend(Attention a, const QueryTask* tasks, Narrow out, float* lse) {
  constexpr int N = STREAMED / 8;
  QueryTask task = tasks[a.task()];
  if (task.rows == 0) return;
  KeyStream stream(a, task);
  WarpQueries rows(task);
  u32 q[STEPS][M][4];
  rows.load(q, a.queries(a.qkv));

  // Every row sees a key of the first tile, so its top is finite from then on.
  float scale = a.scale * LOG2E, sums[M][FEATURES][4] = {}, tops[M][2], totals[M][2] = {};
  EACH(m, M) EACH(half, 2) tops[m][half] = -infinity();

  for (int tile = 0; tile < stream.tiles; tile++) {
    Keys keys = stream.await(tile);
    if (rows.most_seen(keys) <= 0) continue;
    auto& stage = stream.stage(tile);

    float scores[M][N][4] = {};
    EACH(k, STEPS) stage.k.multiply_trans(scores, q[k], 0, 16 * k);
    rows.mask(scores, keys, 0);

    EACH(m, M) EACH(half, 2) {
      float top = -infinity();
      EACH(n, N) top = fmaxf(top, fmaxf(scores[m][n][2 * half], scores[m][n][2 * half + 1]));
      top = fmaxf(tops[m][half], scale * lane_max(top, 4));
      float fade = fast_exp2(tops[m][half] - top), total = 0;
      EACH(n, N) EACH(e, 2) {
        float& score = scores[m][n][2 * half + e];
        score = fast_exp2(scale * score - top);
        total += score;
      }
      EACH(n, FEATURES) EACH(e, 2) sums[m][n][2 * half + e] *= fade;
      tops[m][half] = top;
      totals[m][half] = totals[m][half] * fade + total;
    }
    stage.v.multiply_sums(sums, scores, 0);
  }

  rows = WarpQueries(tasks[a.task()]);
  EACH(m, M) EACH(half, 2) {
    float total = lane_sum(totals[m][half], 4);
    rows.store(a.queries(out), sums, m, half, fast_rcp(total));
    if (lse && rows.real(m, half) && lane_col() == 0) a.by_query(lse)[rows.row(m, half)] = tops[m][half] + fast_log2(total);
  }
}
