// Package task says what a benchmark asks, as text: it reads a task's [Definition] from YAML,
// fetches its rows, draws its shots and renders each row as an [Item]. The twelve built-in
// benchmarks are defined in builtin.yaml, in the format that users write their own in.
//
// Call [Select] and then [Definition.Load]. The package knows no tokens and runs no model. It
// imports data/hub, data/records and eval/results.
package task
