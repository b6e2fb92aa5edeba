package cpu

import "testing"

// CutFinely makes small operations take the paths of large ones, until the test ends.
func CutFinely(t *testing.T) {
	usual := limits
	t.Cleanup(func() { limits = usual })
	limits = cuts{
		leastWork:  1,
		blockBytes: 16 << 10, mostSteps: 32, tallRows: 30, shortRows: 18, stripRows: 12, bandRows: 12,
		queryRows: 30, queryStrip: 12, forwardKeys: 32, backwardKeys: 32, backwardTasks: 7, headroom: 40,
	}
}
