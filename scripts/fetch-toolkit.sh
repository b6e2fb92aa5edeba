#!/bin/sh
# fetch-toolkit.sh DIR lays NVIDIA's wheels out as a CUDA toolkit: DIR/include, DIR/lib64 and
# DIR/lib64/stubs. It takes the oldest CUDA 13, so that what is built runs on every CUDA 13 driver.
set -eu
mkdir -p "$1"
cd "$1"

python3 -m pip install --quiet --upgrade --no-deps --no-compile --only-binary :all: --target wheels \
	--disable-pip-version-check \
	nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85 nvidia-cuda-nvrtc==13.0.88 \
	nvidia-cublas==13.1.2.11 nvidia-nvml-dev==13.0.87 nvidia-nccl-cu13==2.30.7

ln -sfn wheels/nvidia/cu13/include include
ln -sfn wheels/nvidia/cu13/lib lib64
ln -sf ../../nccl/include/nccl.h include/
ln -sf ../../nccl/lib/libnccl.so.2 lib64/
for name in cublasLt nvrtc; do
	ln -sf "lib$name.so.13" "lib64/lib$name.so"
done

# No wheel holds the driver, and the linker needs its names. The stub is made last:
# its presence says that the toolkit is whole.
mkdir -p lib64/stubs
"${CC:-cc}" -E -P include/cuda.h | grep -oE 'CUresult +cu\w+' | sort -u |
	sed -E 's/CUresult +(.*)/__attribute__((weak)) int \1(void) { return 34; } \/\/ CUDA_ERROR_STUB_LIBRARY/' >lib64/stubs/cuda.c
"${CC:-cc}" -shared -fPIC -Wl,-soname,libcuda.so.1 -o lib64/stubs/libcuda.so lib64/stubs/cuda.c
