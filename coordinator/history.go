package coordinator

import "slices"

// History returns a copy of all of the run's results, where Status has only the latest.
// Any goroutine may call it.
func (c *Coordinator) History() (steps, heldOut []Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.folder.metrics.records), slices.Clone(c.folder.heldOut.records)
}
