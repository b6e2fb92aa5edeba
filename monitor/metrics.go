package monitor

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/ndlora/ndl/coordinator"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func metricsHandler(status func() coordinator.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(status), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Two workers may go by one name, and that must not cost the whole scrape.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// collector reads the run at each scrape, so that a worker's series leave with it.
type collector func() coordinator.Status

// Describe promises nothing, since the series come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s, to := c(), scrape(out)
	to.add("run_info", "The run's model and state.", 1, "model", s.Model, "state", s.State)
	to.add("step", "The last step committed. It falls at a return to a checkpoint.", float64(s.Step))
	to.add("steps", "The run's length in steps, or 0 while the data is being prepared.", float64(s.Steps))
	to.add("checkpoint_step", "The step of the last checkpoint.", float64(s.Saved))
	to.add("trained_tokens", "Data tokens in the committed steps.", float64(s.Step*s.Settings.Batch*s.Settings.SeqLen))
	to.add("generations_total", "Times that the ranks were regrouped.", float64(s.Generation))
	to.add("workers", "Worker processes that have joined.", float64(len(s.Workers)))
	to.latest("train_", s.Metrics)
	to.latest("held_out_", s.HeldOut)
	for stream, weight := range s.Weights {
		to.add("stream_weight", "The aggregator's mean weight for a stream.", weight, "stream", strconv.Itoa(stream))
	}
	for pair, similarity := range pairs(len(s.Weights), s.Similarity) {
		to.add("stream_similarity", "The index D of two streams.", similarity, "pair", fmt.Sprintf("%d-%d", pair[0], pair[1]))
	}
	for _, w := range s.Workers {
		to.add("worker_sent_bytes_total", "Bytes of collectives sent over NATS.", float64(w.Sent), "worker", w.Name)
		for _, d := range w.Devices {
			to.device(d, "worker", w.Name, "device", fmt.Sprintf("%s:%d", d.Backend, d.Index))
		}
	}
}

type scrape chan<- prometheus.Metric

func (to scrape) latest(stem string, records []coordinator.Record) {
	if len(records) == 0 {
		return
	}
	for _, figure := range figures {
		if value := figure.of(&records[len(records)-1]); value != 0 {
			to.add(stem+strings.Replace(figure.name, "_per_s", "_per_second", 1), figure.help, value)
		}
	}
}

func (to scrape) device(d coordinator.Device, labels ...string) {
	to.add("device_info", "A device's name and state.", 1, append(labels, "name", d.Name, "state", d.State)...)
	if d.Place != nil {
		to.add("device_streams", "How many streams a device runs.", float64(d.Place.Streams.Len), labels...)
	}
	if r := d.Reading; r != nil {
		to.add("gpu_memory_used_bytes", "Memory in use, by NVML.", float64(r.MemoryUsed), labels...)
		to.add("gpu_memory_bytes", "All memory, by NVML.", float64(r.MemoryTotal), labels...)
		to.add("gpu_utilization_ratio", "The share of time in which a kernel ran, by NVML.", float64(r.Utilization)/100, labels...)
		to.add("gpu_temperature_celsius", "Temperature, by NVML.", float64(r.Celsius), labels...)
		to.add("gpu_power_watts", "Power drawn, by NVML.", r.Watts, labels...)
	}
}

// add takes the labels as pairs of name and value.
func (to scrape) add(name, help string, value float64, labels ...string) {
	fixed, kind := prometheus.Labels{}, prometheus.GaugeValue
	for ; len(labels) > 0; labels = labels[2:] {
		fixed[labels[0]] = strings.ToValidUTF8(labels[1], "\ufffd")
	}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	to <- prometheus.MustNewConstMetric(prometheus.NewDesc("ndl_"+name, help, nil, fixed), kind, value)
}
