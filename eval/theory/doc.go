// Package theory fits the paper's two theorems to measurements.
//
// Theorem 1 bounds the error rate of P streams by their diversity index D:
//
//	v = (1 − C*·D)/P + C*·D        error ≤ v / (v + SNR)
//
// Theorem 2 lets the streams' correlation grow as ρ(P) = ρ₀ + β(P−1)^γ, which gives
// that bound a lowest point, P*. Both fits are by least squares. The package imports
// only eval/stats of ndl.
package theory
