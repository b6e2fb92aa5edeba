// Package data turns files of text, chats or token ids into the rows that training takes.
//
// Open finds the files (sources.go), tokenizes as much of the head of each as the run needs
// (heads.go, batches.go, documents.go), and packs the tokens into a file of rows in the cache
// (pack.go, cache.go). A Corpus then reads rows from that file in a seeded order (order.go).
// The rows depend on the data, the model and the Options alone: not on the number of cores,
// nor on what was cached. Memory does not grow with the corpus.
//
// The package imports its own subpackages and packed, and nothing else of ndl.
package data
