package hardware

import "os"

// Reading is what NVML says of a GPU at one moment.
type Reading struct {
	MemoryUsed, MemoryTotal int64 // bytes
	Utilization             int   // percent
	Celsius                 int
	Watts                   float64
	Failure                 string // why the GPU should be drained, or empty
}

// Loopback keeps NCCL's sockets on this machine, unless the user has named an interface.
// NCCL reads its settings once, so call it before the first NewID or Join.
func Loopback() {
	if os.Getenv("NCCL_SOCKET_IFNAME") == "" {
		os.Setenv("NCCL_SOCKET_IFNAME", "=lo")
	}
}
