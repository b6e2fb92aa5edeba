// Package compare sets evaluated runs side by side: [Runs] tests each against its baseline,
// [Fit] fits the paper's theory to them, and [Route] refits its router. All three refuse runs
// that were asked different questions. The package reads eval/results and formats nothing.
package compare
