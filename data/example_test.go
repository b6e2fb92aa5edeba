package data_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ndlora/ndl/data"
)

func ExampleOpen() {
	corpus, err := data.Open(context.Background(), data.Options{
		Sources: []string{"../testdata/models/sample.txt"},
		Model:   "../testdata/models/tiny-llama",
		SeqLen:  127,
		Shuffle: true,
		Seed:    42,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer corpus.Close()
	rows, err := corpus.Rows(0, 4)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(rows), "rows of", len(rows[0]))
	fmt.Println(corpus.Summary(400))
	// Output:
	// 4 rows of 128
	// 22,784 tokens in 178 rows, all of 1 file; the run makes 2.25 passes
}
