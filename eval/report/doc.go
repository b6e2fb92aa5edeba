// Package report turns the analyses into tables and plots. The functions named for an analysis
// give its tables, which the commands print; [Build] gathers all that a folder of results allows,
// and [Report.Write] saves it as one HTML page, as Markdown and as CSV.
//
// Names and replies are other people's text. A [Cell] holds them raw, and each format escapes them.
package report
