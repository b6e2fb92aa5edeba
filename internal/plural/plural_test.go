package plural_test

import (
	"fmt"

	"github.com/ndlora/ndl/internal/plural"
)

func ExampleCount() {
	fmt.Println(plural.Count(1, "stream"), plural.Count(0, "block"), plural.Count(1024, "micro-batch"))
	// Output: 1 stream 0 blocks 1,024 micro-batches
}
