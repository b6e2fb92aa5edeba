package serve_test

import (
	"context"
	"fmt"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu"
	"github.com/ndlora/ndl/infer"
	"github.com/ndlora/ndl/model"
	"github.com/ndlora/ndl/serve"
)

func ExampleGenerator() {
	const dir = "../testdata/models/tiny-llama"
	base, _ := model.Open(dir)
	defer base.Close()
	engine, _ := infer.Start(cpu.Offer(), base, []*model.Adapter{nil}, infer.Options{Precision: device.F32})
	defer engine.Close()
	language, _ := serve.ReadLanguage(dir)
	g := serve.NewGenerator(engine, language)

	job := serve.Job{Prompt: g.Encode("The rays of", false), MaxTokens: 3, Sampling: serve.DefaultSampling()}
	job.Sampling.Temperature = 0
	g.Generate(context.Background(), job, func(t serve.Token) { fmt.Printf("%q %q\n", t.Text, t.Finish) })
	// Output:
	// " the" ""
	// "\n" ""
	// "P" "length"
}
