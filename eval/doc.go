// Package eval runs benchmarks on a model, and measures how alike its streams are.
//
// Load tasks with package task, make an [Evaluator], and call [Evaluator.Run] to fill a folder
// of package results. [Evaluator.Corrupt] is the corruption experiment, and
// [Evaluator.TaskDiversity] and [Evaluator.TextDiversity] give the index D alone. Tokens are
// cut and scored as lm-evaluation-harness does it.
//
// The package imports infer, model, packed, data/tokenizer, eval/task and eval/results. Its
// other subpackages analyse results, and run no model.
package eval
