// Package cuda is the device.Device of an NVIDIA GPU: bf16 on sm_80 and later, with CUDA 12
// or 13. It is empty without the build tag cuda, and with it a program needs the driver in
// order to start. It imports device and nothing else of ndl.
//
// Discover lists the GPUs. Opening one makes its primary context current on the calling
// thread, which must stay locked to its goroutine. Operations are queued on one stream, or by
// Aside on a second, and Repeat replays them as CUDA graphs.
// Matrix products go to cuBLASLt, and the rest to the kernels in kernels/, which NVRTC
// compiles on first use. Compiled kernels and timed choices of algorithm are kept in the
// user's cache folder.
//
// A failure that wraps ErrSticky has spoilt the context, and only a new process can use the
// GPU again. With NDL_CUDA_PROFILE set, Close prints the time spent in each kernel.
package cuda
