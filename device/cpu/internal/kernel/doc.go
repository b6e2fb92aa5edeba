// Package kernel holds the inner loops of the CPU device: one table of them for
// each instruction set. The portable table defines what each kernel does, and
// the others are assembly that the program in gen writes.
//
// A kernel runs on one core, checks nothing and touches nothing beyond the rows
// and columns that it is given. Its output may be one of its inputs unless it
// changes their layout.
//
// Products work on 32-bit words. A word holds one float32, or two bfloat16 that
// are neighbours along the dimension that the product sums over.
package kernel

//go:generate go run ./gen
