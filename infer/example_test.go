package infer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/model"
)

func Example() {
	base, err := model.Open("../testdata/models/tiny-llama")
	if err != nil {
		log.Fatal(err)
	}
	defer base.Close()
	engine, err := infer.Start(cpu.Offer(), base, []*model.Adapter{nil}, infer.Options{Precision: device.F32, Window: 64})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	for _, last := range []int32{40, 50} {
		result, err := engine.Run(context.Background(), infer.Request{Prompt: []int32{10, 20, 30, last}, Keep: 3, MaxTokens: 5})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(result.Reply), "tokens generated,", result.Cached, "found in the cache")
	}
	// Output:
	// 5 tokens generated, 0 found in the cache
	// 5 tokens generated, 3 found in the cache
}
