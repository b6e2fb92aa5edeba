package hardware

// Reading is what NVML says of a GPU at one moment.
type Reading struct {
	MemoryUsed, MemoryTotal int64 // bytes
	Utilization             int   // percent
	Celsius                 int
	Watts                   float64
	Failure                 string // why the GPU should be drained, or empty
}
