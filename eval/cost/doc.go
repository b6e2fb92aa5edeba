// Package cost counts the arithmetic of training, both as the paper's Table 5 does and as
// it really is. The paper takes the backward pass to be nearly free because the backbone is
// frozen, but gradients must still cross every frozen layer of every stream.
//
// A multiplication and an addition are two operations; only matrix products are counted.
// The package imports model.
package cost
