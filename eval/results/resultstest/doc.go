// Package resultstest writes made-up results with a known truth, for tests of the analyses.
package resultstest
