// Package results is the folder that an evaluation writes and every analysis reads:
//
//	results.json        the model, the setup and each finished task's scores
//	samples/TASK.jsonl  a line that says what the task was, then a line a sample
//	corruption.json     the corruption experiment, if it was run
//
// To write one, [Create] it, and for each task call [Writer.Begin], [Log.Append] for the
// samples that it lacks, in any order, and [Log.Finish]. After an interruption the same
// calls resume. To read, call [Load] or [Find].
//
// The package imports model, eval/stats and eval/router.
package results
