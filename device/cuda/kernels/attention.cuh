// What attention's forward and backward kernels share.
//
// A block works for one stream and one key head. The GROUP query heads that share that key head
// are folded into the rows: query row r is head r % GROUP of token r / GROUP. So a tile of keys
// is loaded once for all of them, a tile of queries spans few tokens and wastes little on the
// causal edge, and decoding one token fills GROUP rows.
#pragma once
#include "tile.cuh"

#ifndef HEAD_DIM
#define HEAD_DIM 64
#endif
#ifndef GROUP
#define GROUP 7
#endif

// These sizes are repeated in schedule.go. A block holds OWNED rows, of queries or of keys, while the
// other kind streams past, STREAMED at a time. Where registers allow, a warp owns 32 rows, which
// halves the reads of shared memory that feed a product.
constexpr int PADDED = (HEAD_DIM + 15) / 16 * 16;
constexpr int M = HEAD_DIM <= 64 ? 2 : 1;
constexpr int OWNED = WARPS * 16 * M;
constexpr int STREAMED = 64;

constexpr int STEPS = PADDED / 16;    // operands across a head
constexpr int FEATURES = PADDED / 8;  // tiles of sums across a head

struct Span {
  int start, len;
};

// Mirrors attentionArguments.
struct Attention {
  Narrow qkv, prefix_k, prefix_v, cache;
  const Span* past;  // each no longer than STREAMED
  int streams, kv_heads, tokens, prefix, slots;
  float scale;

  // The task varies slowest, so the heaviest start first for all units.
  INLINE int kv_head() const { return blockIdx.x; }
  INLINE int stream() const { return blockIdx.y; }
  INLINE int task() const { return blockIdx.z; }
  INLINE int unit() const { return stream() * kv_heads + kv_head(); }

  // The block's query rows within a matrix that begins as q does. Its offsets fit 32 bits, which saves registers.
  struct Queries {
    Narrow x;
    u32 start;
    INLINE bf16* operator()(u32 row, u32 col = 0) const {
      return x.data + (start + row / GROUP * (x.stride - GROUP * HEAD_DIM) + row * HEAD_DIM + col);
    }
  };
  INLINE Queries queries(Narrow x) const { return {x, u32(stream() * tokens) * x.stride + kv_head() * GROUP * HEAD_DIM}; }

  // The block's keys within a matrix shaped as qkv. Its values lie to_values() further on.
  INLINE Narrow keys(Narrow x) const { return {x.at(stream() * tokens, (kv_heads * GROUP + kv_head()) * HEAD_DIM), x.stride}; }
  INLINE int to_values() const { return kv_heads * HEAD_DIM; }

  // The block's share of an array that has a number for each query row.
  INLINE float* by_query(float* all) const { return all + (long long)unit() * tokens * GROUP; }
};

// Mirrors queryTask. A task of either kind that has no rows only pads its list.
struct QueryTask {
  int row, rows;
  int piece;  // its first token
  int first_past, pasts;
};

constexpr int ALWAYS = -STREAMED;  // so early that every query sees the whole tile

// Consecutive keys and their values.
struct Keys {
  const bf16 *k, *v;
  int stride, len;
  int token;  // of the first key, or ALWAYS
};

INLINE Keys prefix_keys(const Attention& a, int first, int len) {
  int row = a.unit() * a.prefix + first;
  return {a.prefix_k.at(row, 0), a.prefix_v.at(row, 0), HEAD_DIM, len, ALWAYS};
}

INLINE Keys own_keys(const Attention& a, int token, int len) {
  const bf16* k = a.keys(a.qkv).at(token, 0);
  return {k, k + a.to_values(), a.qkv.stride, len, token};
}

template <int ROWS>
struct KeyTiles {
  Tile<ROWS, PADDED> k, v;

  INLINE void fetch(const Keys& keys) {
    k.fetch(keys.len, HEAD_DIM, [&](u32 r, u32 c) { return keys.k + (r * keys.stride + c); });
    v.fetch(keys.len, HEAD_DIM, [&](u32 r, u32 c) { return keys.v + (r * keys.stride + c); });
  }
};

// A warp's rows of a QueryTask. Those past its end repeat the last, and are not stored.
// Kernels make a new one after their loop: to keep all that it works out would cost registers.
struct WarpQueries {
  int first, last;

  INLINE WarpQueries(const QueryTask& t) : first(t.row + warp() * 16 * M), last(t.row + t.rows - 1) {}
  INLINE int wanted(int m, int half) const { return first + 16 * m + 8 * half + lane_row(); }
  INLINE bool real(int m, int half) const { return wanted(m, half) <= last; }
  INLINE int row(int m, int half) const { return min(wanted(m, half), last); }

  // How many of the keys a query row sees.
  static INLINE int seen(u32 row, const Keys& keys) { return min(keys.len, int(row / GROUP) - keys.token + 1); }
  INLINE int most_seen(const Keys& keys) const { return first > last ? 0 : seen(first + 16 * M - 1, keys); }

  INLINE void load(u32 (&a)[STEPS][M][4], Attention::Queries x) const {
    EACH(k, STEPS) EACH(m, M) EACH(e, 4) {
      int col = 16 * k + 8 * (e / 2);
      a[k][m][e] = col < HEAD_DIM ? *(const u32*)(x(row(m, e % 2)) + col + lane_col()) : 0;
    }
  }

  // Sets hidden keys' scores to −∞. The scores are those of 8·N keys from the given one.
  template <int N>
  INLINE void mask(float (&scores)[M][N][4], const Keys& keys, int key) const {
    if (seen(first, keys) >= key + 8 * N) return;
    int lane = fresh_thread() % 32;
    EACH(m, M) EACH(half, 2) {
      int limit = seen(first + 16 * m + 8 * half + lane / 4, keys) - key - lane % 4 * 2;
      EACH(n, N) EACH(e, 2) if (8 * n + e >= limit) scores[m][n][2 * half + e] = -infinity();
    }
  }

  INLINE void store(Attention::Queries x, const float (&sums)[M][FEATURES][4], int m, int half, float scale) const {
    store_row(x(row(m, half)), real(m, half) ? HEAD_DIM : 0, sums[m], half, scale);
  }
};

// The keys that a QueryTask sees, a tile at a time: the prefix, the past, and its piece up to its
// last token. While a tile is in use the next is on its way.
struct KeyStream {
  const Attention& a;
  const QueryTask& task;
  int prefix_tiles, end, tiles;
  Keys next;

  INLINE KeyStream(const Attention& attention, const QueryTask& t) : a(attention), task(t) {
    prefix_tiles = (a.prefix + STREAMED - 1) / STREAMED;
    end = (t.row + t.rows - 1) / GROUP + 1;
    tiles = prefix_tiles + t.pasts + (end - t.piece + STREAMED - 1) / STREAMED;
    fetch(0);
  }

  static INLINE KeyTiles<STREAMED>& stage(int tile) { return ((KeyTiles<STREAMED>*)dynamic_shared())[tile % 2]; }

  INLINE void fetch(int tile) {
    int past = tile - prefix_tiles, own = past - task.pasts;
    if (own >= 0) {
      int token = task.piece + own * STREAMED;
      next = own_keys(a, token, min(end - token, STREAMED));
    } else if (past >= 0) {
      Span span = a.past[task.first_past + past];
      const bf16* k = a.cache.at(a.stream() * a.slots + span.start, a.kv_head() * HEAD_DIM);
      next = {k, k + a.to_values(), a.cache.stride, span.len, ALWAYS};
    } else {
      next = prefix_keys(a, tile * STREAMED, min(a.prefix - tile * STREAMED, STREAMED));
    }
    stage(tile).fetch(next);
    copy_commit();
  }

  // The whole block waits for a tile. Its barrier also frees the stage of the tile before.
  INLINE Keys await(int tile) {
    copy_wait<0>();
    __syncthreads();
    Keys ready = next;
    if (tile + 1 < tiles) fetch(tile + 1);
    return ready;
  }
};
