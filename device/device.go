package device

// Device is a processor with its own memory: one GPU, or the cores of a CPU.
type Device interface {
	Host
	Queue
	Layers
	Losses
}

// Host is how a program reaches a device.
type Host interface {
	// Precision is the type of weights and activations: BF16 or F32.
	Precision() Type
	// Alloc returns undefined memory, aligned to 256 bytes, that lives until Free or Close.
	Alloc(bytes int) (Memory, error)
	// Free waits for the device and releases an allocation.
	Free(Memory)
	// Freeze makes a Weight, which lives until Close, from the rows of W [out, in] in the
	// device's Precision. A gated one holds the gate's rows and then the up projection's,
	// and serves SwiGLU and ProjectBackward alone.
	Freeze(w []byte, out, in int, gated bool) (Weight, error)
	// Write copies src into a contiguous tensor. The caller may reuse src at once.
	Write(dst Tensor, src []byte)
	// Read waits for the device, copies a contiguous tensor out and returns what Sync would.
	Read(dst []byte, src Tensor) error
	// Sync waits for all operations and returns the first failure.
	Sync() error
	// Progress is a counter that moves for as long as the device works. Any goroutine may call it.
	Progress() uint64
	// Close releases everything.
	Close() error
}

// Queue tells a device what it may do with the order of operations. To call work at once is always
// right. work makes no call of Host or Queue, nor Arrange.
type Queue interface {
	// Repeat runs work, or replays what work did earlier under this key for as many tokens. So between
	// such calls only the tokens' pieces and the tensors' values may differ. work holds no collective.
	Repeat(key any, tokens Tokens, work func())
	// Aside lets the operations and collectives of work run beside those that follow it, until Rejoin.
	// Neither side may write what the other uses, and work takes no Tokens.
	Aside(work func())
	// Rejoin makes later operations wait for those set aside.
	Rejoin()
}

// Layers are the operations of a decoder.
type Layers interface {
	// Zero clears a tensor of any type.
	Zero(t Tensor)
	// Copy converts between tensors of one shape, each F32 or BF16.
	Copy(dst, src Tensor)
	// Add is dst += src, for tensors of one shape, each F32 or BF16.
	Add(dst, src Tensor)
	// Embed sets row s·N + t of x [S·N, d] to the table's row ids[t]; ids is I32 [N, 1].
	Embed(x Tensor, table Weight, ids Tensor)

	// RMSNorm is y = gain ⊙ x / √(mean(x²) + eps), with gain F32 [1, n], over each run of
	// n columns: a whole row, or each head of it.
	RMSNorm(y, x, gain Tensor, eps float32)
	// RMSNormBackward is dx += the gradient of RMSNorm's input.
	RMSNormBackward(dx, dy, x, gain Tensor, eps float32)

	// Project is y = x Wᵀ + terms, for x [n, in]. y [n, out] may also be F32 if there are no terms.
	Project(y, x Tensor, w Weight, terms Terms)
	// ProjectBackward is dx = dy W, or dx += dy W with add.
	ProjectBackward(dx, dy Tensor, w Weight, add bool)
	// SwiGLU is gateUp = x Wᵀ + terms and then mid = silu(gate) ⊙ up, where gate and up are the
	// left and right halves of gateUp [n, out]. The terms have no Residual.
	SwiGLU(mid, gateUp, x Tensor, w Weight, terms Terms)
	// SwiGLUBackward takes dy back through the down projection and the gate: it sets dGateUp
	// from dy·down, or from dMid + dy·down with add. It leaves dMid [n, out/2] undefined.
	SwiGLUBackward(dGateUp, dMid, dy, gateUp Tensor, down Weight, add bool)

	// MatMul is c = scale · a b, as p modifies it, for any shapes. c may also be F32.
	MatMul(c, a, b Tensor, p Product)
	// Shrink is LoRA's first half: u = scale · dropout(x) Aᵀ, for x [n, in] and u [n, R].
	Shrink(u, x Tensor, l LoRA)
	// ShrinkBackward sets dx, unless it is absent, and does dA +=, with dA F32 and shaped as A.
	ShrinkBackward(dx, dA, du, x Tensor, l LoRA)
	// Adapt is both halves: Shrink, and then each target's columns of y = its columns of u · Bᵀ.
	Adapt(y, u, x Tensor, l LoRA, targets []Target)
	// AdaptBackward sets du from dy, and then does ShrinkBackward. B's gradient is a MatMul.
	AdaptBackward(dx, dA, du, dy, x Tensor, l LoRA, targets []Target)

	// Arrange says which tokens belong together. The pieces cover the N tokens in order,
	// and the result holds until the next call.
	Arrange(pieces []Piece) Tokens
	// Rotate applies RoPE in place to each head of x [S·N, heads·h], or undoes it with inverse.
	// Row p of angles, F32 [positions, h], holds position p's h/2 cosines and then its sines.
	// Feature i pairs with feature i + h/2.
	Rotate(x, angles Tensor, tokens Tokens, inverse bool)
	// Attend sets out [S·N, H·h] to softmax(q kᵀ / √h) v, where qkv [S·N, (H+2K)·h] holds q, k
	// and v side by side. A token sees the prefix, its piece's Past, and its piece up to itself.
	// lse, F32 [S·N, H] and contiguous, is for AttendBackward alone, in the device's own layout.
	Attend(out, lse, qkv Tensor, a Attention)
	// AttendBackward sets dQKV, and does += on the prefix's gradients, which are F32 and
	// shaped as it is. There is no Cache.
	AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv Tensor, a Attention)
}

// Losses are the operations that follow the decoder. Here n is any number of tokens.
type Losses interface {
	// Mix merges the streams of states [n, P·d] into y [n, d]:
	//
	//	act = silu(hidden + HiddenBias)            [n, d]
	//	probs = softmax(act Weightᵀ + Bias)        F32 [n, P]
	//	y = Σ ((1 − Smoothing) probs_i + Smoothing/P) states_i
	Mix(y, probs, act, hidden, states Tensor, g Gate)
	// MixBackward sets the gradients of states (through the sum alone), of hidden, and of
	// the softmax's input, dScores [n, P].
	MixBackward(dStates, dHidden, dScores, dy, probs, hidden, states Tensor, g Gate)

	// CrossEntropy scores each row of logits [n, V], which may also be F32, against targets,
	// I32 [n, 1]. A row of scores, F32 [n, 3], gets −log p(target), the first likeliest token
	// and its log p. Unless scale is 0, logits become scale · (softmax − onehot(target)).
	// A negative target has no loss and no gradient.
	CrossEntropy(scores, logits, targets Tensor, scale float32)

	// SumRows is sum += Σ x ⊙ y over the rows, or Σ x if y is absent. sum is F32 [1, cols],
	// and x and y are each F32 or BF16.
	SumRows(sum, x, y Tensor)
	// Spread is m.Squares += Σ (x − mean)² over the rows.
	Spread(m Moments, x Tensor)
	// Whiten is z = (x − mean) / (deviation + WhitenEpsilon).
	Whiten(z, x Tensor, m Moments)
	// WhitenBackward is dx = dz / (deviation + WhitenEpsilon) − z · dots / ((Count − 1) · deviation),
	// without the second term where the deviation is 0. dz is F32 and its columns sum to zero over
	// all Count rows; dots, F32 [1, cols], is Σ dz ⊙ z over them.
	WhitenBackward(dx, dz, z, dots Tensor, m Moments)
	// Barlow takes each [d, d] block C of c, F32 [pairs·d, d], sets its entry of norms,
	// F32 [pairs, 1], to ‖C − diagonal·I‖_F, and its block of g to (C − diagonal·I) / that norm,
	// or to 0 where the norm is 0.
	Barlow(g, norms, c Tensor, diagonal float32)
	// Cosines sets out, F32 [n, pairs], to the squared cosine of each pair of streams in z [n, P·d],
	// in the order (0,1), (0,2), … (1,2), …, or to 0 where one is all zeros.
	Cosines(out, z Tensor, streams int)

	// AdamW updates values and the moments m and v from grad; all are contiguous and F32.
	AdamW(values, m, v, grad Tensor, u Update)
}
