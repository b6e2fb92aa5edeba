// Attention's backward pass. With p the softmax, rebuilt from lse, and δ = Σ d_out ⊙ out over a row:
//
//   ds = p ⊙ (d_out vᵀ − δ)     dq = scale · ds k     dk = scale · dsᵀ q     dv = pᵀ d_out
//
// One kernel owns queries and another owns keys. Both rebuild ds, and in return no sum needs atomics.
#include "attention.cuh"

constexpr int PART = 32;  // the streamed rows whose scores fit in registers beside the sums
constexpr int N = PART / 8;

// Also leaves δ in deltas, for the keys' kernel.
extern "C" __global__ void __launch_bounds__(THREADS, 2) attend_backward_queries(Attention a, const QueryTask* tasks, Narrow d_qkv, float* deltas, Narrow d_out, Narrow out, float* lse) {
  QueryTask task = tasks[a.task()];
  if (task.rows == 0) return;
  KeyStream stream(a, task);
  WarpQueries rows(task);
  u32 q[STEPS][M][4], grad[STEPS][M][4], result[STEPS][M][4];
  rows.load(q, a.queries(a.qkv));
  rows.load(grad, a.queries(d_out));
  rows.load(result, a.queries(out));

  float logs[M][2], delta[M][2];
  EACH(m, M) EACH(half, 2) logs[m][half] = a.by_query(lse)[rows.row(m, half)];
  EACH(m, M) EACH(half, 2) {
    float sum = 0;
    EACH(k, STEPS) EACH(e, 2) {
      u32 g = grad[k][m][2 * e + half], r = result[k][m][2 * e + half];
      sum += low(g) * low(r) + high(g) * high(r);
    }
    delta[m][half] = lane_sum(sum, 4);
    if (rows.real(m, half) && lane_col() == 0) a.by_query(deltas)[rows.row(m, half)] = delta[m][half];
  }

  float scale = a.scale * LOG2E, dq[M][FEATURES][4] = {};
  for (int tile = 0; tile < stream.tiles; tile++) {
    Keys keys = stream.await(tile);
    auto& stage = stream.stage(tile);
    int seen = min(rows.most_seen(keys), STREAMED);
#pragma unroll 1
    for (int key = 0; key < seen; key += PART) {
      float scores[M][N][4] = {}, ds[M][N][4] = {};
      EACH(k, STEPS) stage.k.multiply_trans(scores, q[k], key, 16 * k);
      rows.mask(scores, keys, key);
      EACH(k, STEPS) stage.v.multiply_trans(ds, grad[k], key, 16 * k);
      EACH(m, M) EACH(n, N) EACH(e, 4) ds[m][n][e] = fast_exp2(scale * scores[m][n][e] - logs[m][e / 2]) * (ds[m][n][e] - delta[m][e / 2]);
      stage.k.multiply_sums(dq, ds, key);
    }
  }
  rows = WarpQueries(tasks[a.task()]);
  EACH(m, M) EACH(half, 2) rows.store(a.queries(d_qkv), dq, m, half, a.scale);
}

// Mirrors keyTask.
struct KeyTask {
  int key, keys;
  int in_prefix;
  int row, rows;
  int part, parts;  // where its sums wait for attend_backward_merge, if parts is not 0
};

// Row 0 of a part's dk. Its dv follows, OWNED rows on.
INLINE float* part_sums(const Attention& a, float* parts, int part) {
  return parts + ((long long)part * a.streams * a.kv_heads + a.unit()) * 2 * OWNED * HEAD_DIM;
}

// The query rows that stream past at once. Large heads take fewer, so that two blocks fit on a
// processor, and one fits in the 99 KB of sm_86 and sm_89.
constexpr int STAGED = OWNED / 2;

struct QueryStage {
  Tile<STAGED, PADDED> q, grad;
  float notes[THREADS];  // one from each thread: lse, then δ
};

struct KeyShared {
  KeyTiles<OWNED> own;
  QueryStage stages[2];
};

// Scores here are transposed, a row for each key, so that they are the left operand of dk and dv.
extern "C" __global__ void __launch_bounds__(THREADS, 2) attend_backward_keys(Attention a, const KeyTask* tasks, Narrow d_qkv, float* parts, float* deltas, Narrow d_out, float* lse) {
  KeyShared& shared = *(KeyShared*)dynamic_shared();
  KeyTask task = tasks[a.task()];
  if (task.rows == 0) return;
  shared.own.fetch(task.in_prefix ? prefix_keys(a, task.key, task.keys) : own_keys(a, task.key, task.keys));

  // Rows past the end have q = d_out = 0 and notes of 0, so they add nothing.
  int end = task.row + task.rows;
  auto q = a.queries(a.qkv), grad = a.queries(d_out);
  auto fetch = [&](QueryStage& stage, int row) {
    stage.q.fetch(end - row, HEAD_DIM, [&](int r, int c) { return q(row + r, c); });
    stage.grad.fetch(end - row, HEAD_DIM, [&](int r, int c) { return grad(row + r, c); });
    copy_commit();
    int thread = fresh_thread(), noted = row + thread % STAGED;
    return noted < end ? a.by_query(thread < STAGED ? lse : deltas)[noted] : 0;
  };
  float note = fetch(shared.stages[0], task.row);

  // The warp's key i is seen from query row first_row + i · GROUP on.
  int own = warp() * 16 * M, first_row = (task.in_prefix ? ALWAYS : task.key + own) * GROUP;
  float scale = a.scale * LOG2E, dk[M][FEATURES][4] = {}, dv[M][FEATURES][4] = {};

  for (int top = task.row, turn = 0; top < end; top += STAGED, turn ^= 1) {
    QueryStage& stage = shared.stages[turn];
    stage.notes[threadIdx.x] = note;
    copy_wait<0>();
    __syncthreads();
    if (top + STAGED < end) note = fetch(shared.stages[turn ^ 1], top + STAGED);
    if (own >= task.keys) continue;

#pragma unroll 1
    for (int row = 0; row < STAGED; row += PART) {
      if (top + row + PART <= first_row || top + row >= end) continue;
      float p[M][N][4] = {}, ds[M][N][4] = {};
      u32 left[M][4];
      EACH(k, STEPS) shared.own.k.operand(left, own, 16 * k), stage.q.multiply_trans(p, left, row, 16 * k);
      if (top + row < first_row + (16 * M - 1) * GROUP) {
        EACH(m, M) EACH(half, 2) {
          int limit = first_row + (16 * m + 8 * half + lane_row()) * GROUP - (top + row + lane_col());
          EACH(n, N) EACH(e, 2) if (8 * n + e < limit) p[m][n][2 * half + e] = -infinity();
        }
      }
      EACH(n, N) {
        auto logs = *(const Vector<float, 2>*)&stage.notes[row + 8 * n + lane_col()];
        EACH(m, M) EACH(e, 4) p[m][n][e] = fast_exp2(scale * p[m][n][e] - logs[e % 2]);
      }
      EACH(k, STEPS) shared.own.v.operand(left, own, 16 * k), stage.grad.multiply_trans(ds, left, row, 16 * k);
      EACH(n, N) {
        auto delta = *(const Vector<float, 2>*)&stage.notes[STAGED + row + 8 * n + lane_col()];
        EACH(m, M) EACH(e, 4) ds[m][n][e] = p[m][n][e] * (ds[m][n][e] - delta[e % 2]);
      }
      stage.grad.multiply_sums(dv, p, row);
      stage.q.multiply_sums(dk, ds, row);
    }
  }

  task = tasks[a.task()];  // again, since keeping it would cost registers
  EACH(m, M) EACH(half, 2) {
    int key = own + 16 * m + 8 * half + lane_row(), cols = key < task.keys ? HEAD_DIM : 0;
    if (task.parts) {
      float* to = part_sums(a, parts, task.part) + key * HEAD_DIM;
      store_row(to, cols, dk[m], half);
      store_row(to + OWNED * HEAD_DIM, cols, dv[m], half);
    } else {
      bf16* to = a.keys(d_qkv).at(task.key + key, 0);
      store_row(to, cols, dk[m], half, a.scale);
      store_row(to + a.to_values(), cols, dv[m], half, 1);
    }
  }
}

// Adds up, in order, the parts of keys that several blocks shared.
extern "C" __global__ void __launch_bounds__(512) attend_backward_merge(Attention a, const KeyTask* tasks, Narrow d_qkv, Wide d_prefix_k, Wide d_prefix_v, float* parts) {
  KeyTask task = tasks[a.task()];
  if (task.rows == 0) return;
  for (int offset = threadIdx.x * WIDTH; offset < 2 * OWNED * HEAD_DIM; offset += blockDim.x * WIDTH) {
    int key = offset / HEAD_DIM % OWNED, col = offset % HEAD_DIM;
    bool values = offset >= OWNED * HEAD_DIM;
    if (key >= task.keys) continue;

    Values sum = {};
#pragma unroll 4
    for (int i = 0; i < task.parts; i++) {
      Values term = load(part_sums(a, parts, task.part + i) + offset);
      EACH(e, WIDTH) sum[e] += term[e];
    }
    EACH(e, WIDTH) sum[e] *= values ? 1 : a.scale;

    if (task.in_prefix) {
      int row = a.unit() * a.prefix + task.key + key;
      float* to = values ? d_prefix_v.at(row, col) : d_prefix_k.at(row, col);
      EACH(e, WIDTH) to[e] += sum[e];
    } else {
      a.keys(d_qkv).set(task.key + key, (values ? a.to_values() : 0) + col, sum);
    }
  }
}
