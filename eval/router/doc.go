// Package router picks a number of streams for a prompt, by the paper's equation 14:
//
//	P = the nearest of 1, 2, 4, 8 to 0.196 ln W − 2.283 Q + 3.321
//
// W is the prompt's length in words, and Q its questions over its other sentences.
// [Refit] fits the same form to a user's own results. It imports nothing else of ndl.
package router
