// Package standin lets tests steer the stand-ins: shared libraries, built from libs by
// `make standins`, that take the place of NVIDIA's driver, NVRTC, cuBLASLt, NCCL and NVML.
//
// The loader finds them through LD_LIBRARY_PATH, so a test cannot switch them on for its own
// process; `make test-cuda` does, and sets NDL_STANDIN to their folder. They are for tests alone.
package standin
