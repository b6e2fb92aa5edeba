// Package records reads data files as rows of named fields: JSON Lines, JSON arrays, CSV, TSV
// and Parquet, plain or compressed with gzip or zstd. Text is UTF-8, or UTF-16 with a byte
// order mark, with any line ending. Empty rows are passed over.
//
// Every row comes out as a JSON object that knows its file and line. Reading only finds where
// a row ends; parsing waits for Record.Fields or Record.Decode, so that it can run on other cores.
// The package imports nothing else of ndl.
package records
