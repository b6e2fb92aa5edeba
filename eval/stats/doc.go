// Package stats holds the statistics of evaluation: intervals, paired tests,
// corrections for many tests, regression and AUROC. It imports nothing else of ndl.
//
// All intervals are 95% and all tests are two-sided. Paired slices have one length.
// Whatever is random is seeded, so the same data always gives the same answer.
package stats
