// Package sweep trains and evaluates a grid of runs, by running ndl-coord and ndl as a user would.
//
// [Read] a file, [Sweep.Plan] it, which checks every run's settings before any is started, and
// [Job.Do] each job. A run gets the folders NAME/train and NAME/eval, and NAME/done.json lists the
// commands that have succeeded there. Those are skipped; any other is left to resume or to refuse
// by itself. The package imports model and eval/results.
package sweep
