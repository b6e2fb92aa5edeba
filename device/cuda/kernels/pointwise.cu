// Kernels in which each thread owns one vector of a [rows, cols] matrix.
#include "swiglu.cuh"

extern "C" __global__ void __launch_bounds__(32) tick(Signals* signals, u32 ticks) { signals->ticks = ticks; }

extern "C" __global__ void __launch_bounds__(BLOCK) convert(int rows, int cols, Either dst, Either src) {
  auto [row, col] = place(cols);
  if (row < rows) dst.set(row, col, src.get(row, col));
}

extern "C" __global__ void __launch_bounds__(BLOCK) add(int rows, int cols, Either dst, Either src) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  Values sum = dst.get(row, col), term = src.get(row, col);
  EACH(i, WIDTH) sum[i] += term[i];
  dst.set(row, col, sum);
}

// sum += scale · Σ parts, which lie one below the other. Their fixed order is what makes
// a sum that many blocks share repeatable.
extern "C" __global__ void __launch_bounds__(BLOCK) add_parts(int rows, int cols, Wide sum, Wide parts, int count, float scale) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  Values total = {}, before = sum.get(row, col);
#pragma unroll 4
  for (int part = 0; part < count; part++) {
    Values term = parts.get(part * rows + row, col);
    EACH(i, WIDTH) total[i] += term[i];
  }
  EACH(i, WIDTH) total[i] = before[i] + scale * total[i];
  sum.set(row, col, total);
}

extern "C" __global__ void __launch_bounds__(BLOCK) embed(int rows, int cols, Narrow x, Narrow table, int vocabulary, Whole ids, int tokens, Signals* signals) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  int id = *ids.at(row % tokens, 0);
  if (id < 0 || id >= vocabulary) {
    signals->bad_token = 1;
    return;
  }
  x.set(row, col, table.get(id, col));
}

// Here cols is heads · half: a thread turns a vector of a head's first half against its second.
extern "C" __global__ void __launch_bounds__(BLOCK) rotate(int rows, int cols, Narrow x, Wide cosines, Wide sines, int half, Whole positions, int tokens, float sign) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  int position = *positions.at(row % tokens, 0), feature = col % half, first = 2 * col - feature;
  Values a = x.get(row, first), b = x.get(row, first + half);
  Values cosine = cosines.get(position, feature), sine = sines.get(position, feature);
  EACH(i, WIDTH) {
    float s = sign * sine[i], turned = a[i] * cosine[i] - b[i] * s;
    b[i] = b[i] * cosine[i] + a[i] * s;
    a[i] = turned;
  }
  x.set(row, first, a);
  x.set(row, first + half, b);
}

extern "C" __global__ void __launch_bounds__(BLOCK) store_cache(int rows, int cols, Narrow cache, int capacity, Narrow kv, Whole slots, int tokens) {
  auto [row, col] = place(cols);
  if (row < rows) cache.set(row / tokens * capacity + *slots.at(row % tokens, 0), col, kv.get(row, col));
}

extern "C" __global__ void __launch_bounds__(BLOCK) swiglu(int rows, int cols, Narrow mid, Narrow gate_up) {
  auto [row, col] = place(cols);
  if (row < rows) mid.set(row, col, gated(gate_up.get(row, col), gate_up.get(row, cols + col)));
}

extern "C" __global__ void __launch_bounds__(BLOCK) swiglu_backward(int rows, int cols, Narrow d_gate_up, Narrow d_mid, Narrow gate_up) {
  auto [row, col] = place(cols);
  if (row < rows) set_gate_gradients(d_gate_up, row, col, cols, d_mid.get(row, col), gate_up.get(row, col), gate_up.get(row, cols + col));
}

// Mirrors device.Update.
struct Update {
  float rate, decay, grad_scale, beta1, beta2, epsilon, debias1, debias2;
};

extern "C" __global__ void __launch_bounds__(BLOCK) adamw(int rows, int cols, Wide values, Wide means, Wide squares, Wide grads, Update u) {
  auto [row, col] = place(cols);
  if (row >= rows) return;
  Values value = values.get(row, col), m = means.get(row, col), v = squares.get(row, col), grad = grads.get(row, col);
  EACH(i, WIDTH) {
    float g = u.grad_scale * grad[i];
    m[i] = u.beta1 * m[i] + (1 - u.beta1) * g;
    v[i] = u.beta2 * v[i] + (1 - u.beta2) * g * g;
    value[i] = value[i] * (1 - u.rate * u.decay) - u.rate * (m[i] / u.debias1) / (sqrtf(v[i] / u.debias2) + u.epsilon);
  }
  values.set(row, col, value);
  means.set(row, col, m);
  squares.set(row, col, v);
}
