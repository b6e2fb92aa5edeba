package main

import (
	"testing"
	"time"

	"github.com/ndlora/ndl/coordinator"
	"github.com/ndlora/ndl/model"
)

func TestTheTimeLeftOutlastsBTInANarrowTerminal(t *testing.T) {
	r := coordinator.Record{Metrics: model.Metrics{Step: 1200, Loss: 14.1, CE: 2.5, BT: 70.5, Diversity: 0.3}, TokensPerSecond: 133}
	for columns, want := range map[int]string{
		100: "1200/9000  loss 14.100  ce 2.500  bt 70.5  D 0.300  133 tok/s  41h20m left",
		66:  "1200/9000  loss 14.100  ce 2.500  D 0.300  133 tok/s  41h20m left",
		9:   "1200/9000",
	} {
		if got := progress(r, 9000, 41*time.Hour+20*time.Minute+5*time.Second, columns); got != want {
			t.Errorf("%d columns hold %q, want %q", columns, got, want)
		}
	}
}
