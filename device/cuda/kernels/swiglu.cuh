// mid = silu(gate) ⊙ up, and its gradient, for one vector.
#pragma once
#include "matrix.cuh"

INLINE Values gated(const Values& gate, Values up) {
  EACH(i, WIDTH) up[i] *= silu(gate[i]);
  return up;
}

// Sets the gradients of gate and up, which lie width columns apart.
INLINE void set_gate_gradients(Narrow d_gate_up, int row, int col, int width, const Values& d_mid, const Values& gate, const Values& up) {
  Values d_gate;
  EACH(i, WIDTH) d_gate[i] = d_mid[i] * up[i] * silu_slope(gate[i]);
  d_gate_up.set(row, col, d_gate);
  d_gate_up.set(row, width + col, gated(gate, d_mid));
}
