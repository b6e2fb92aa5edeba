// Package coordinator owns a run: its members, generations, steps, checkpoints and folder.
//
// Every decision is made by a state machine that reads no clock and touches no socket or file
// (machine.go, members.go, generation.go, steps.go). A thin loop feeds it events and carries out
// the actions that come back (coordinator.go, effects.go).
//
// A generation begins with a halt, in which every rank says which state it holds. The machine
// then plans a layout and seats the ranks, seeding them from one of their number or from the last
// checkpoint. A step is handed out, answered by every rank, written to metrics.jsonl, and only
// then applied. So no rank is ever ahead of that file, and a step that any fault cuts short is
// simply handed out again.
//
// Call Start and then Run. Status may be called at any time.
package coordinator
