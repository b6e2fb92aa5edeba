package cpu

import (
	"math/rand/v2"
	"testing"
	"time"
)

// The counts are plain ints, so the race detector checks that a job's end orders its writes.
func TestTeamDoesEachItemOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, cores := range []int{1, 2, 9} {
		team := newTeam(cores, nil)
		for job := range 3000 {
			counts, grain := make([]int, random.IntN(200)), 1+random.IntN(9)
			team.run(len(counts), grain, func(_ *worker, lo, hi int) {
				if job%300 == 0 {
					time.Sleep(2 * patience) // sends the others to sleep
				}
				for i := lo; i < hi; i++ {
					counts[i]++
				}
			})
			for i, count := range counts {
				if count != 1 {
					t.Fatalf("%d cores did item %d of %d %d times", cores, i, len(counts), count)
				}
			}
		}
		team.stop()
	}
}
