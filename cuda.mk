# The GPU builds and their tests. The Makefile includes this file; docs/testing-gpu.md explains it.

# `make toolkit` puts NVIDIA's wheels here. The tests always use this toolkit.
TOOLKIT ?= $(CURDIR)/build/cuda
FETCHED := $(TOOLKIT)/lib64/stubs/libcuda.so
# The twins are built against this one.
CUDA_HOME ?= $(if $(wildcard $(FETCHED)),$(TOOLKIT),/usr/local/cuda)
CUDA_SHIM ?= $(CURDIR)/device/cuda/shim

# As system folders, the headers come after the shim and after go-nvml's own nvml.h. gorgonia.org/cu
# adds /usr/local/cuda with -I, and naming it here keeps it behind the chosen toolkit.
cuda_env = CGO_ENABLED=1 \
	CGO_CFLAGS='-O2 -I$(CUDA_SHIM) -isystem $(1)/include -isystem /usr/local/cuda/include -Wno-deprecated-declarations' \
	CGO_LDFLAGS='-L$(1)/lib64 -L$(1)/lib64/stubs -Wl,-rpath,$(1)/lib64'

.PHONY: toolkit standins

toolkit: $(FETCHED)

$(FETCHED):
	scripts/fetch-toolkit.sh $(TOOLKIT)

# The stand-ins. NVRTC's has a folder of its own, so that the real one can run with the others.
STANDIN := $(TOOLKIT)/standin
LIBS := internal/standin/libs
DRIVER := $(STANDIN)/libcuda.so.1
standin_link = $(CXX) -std=c++20 -O2 -march=native -fPIC -shared -fno-plt -fno-semantic-interposition -fno-strict-aliasing \
	-Wall -Wextra -Wno-missing-field-initializers -Werror -isystem $(TOOLKIT)/include -Wl,--default-symver,-soname,$(@F) -o $@.new $(1) && mv $@.new $@

standins: $(addprefix $(STANDIN)/,libcuda.so.1 libcublasLt.so.13 libnccl.so.2 libnvidia-ml.so.1 nvrtc/libnvrtc.so.13 warp_host.h kernel.h)

$(STANDIN)/%.h: $(LIBS)/%.h | $(DRIVER)
	cp $< $@

# The stub gives the driver the hundreds of names that gorgonia.org/cu links and ndl never calls.
$(DRIVER): $(addprefix $(LIBS)/,machine.cc memory.cc stream.cc module.cc block.cc warp.cc access.cc standin.h block.h kernel.h) $(FETCHED)
	mkdir -p $(STANDIN)/nvrtc
	$(CC) -c -fPIC -o $(STANDIN)/stub.o $(TOOLKIT)/lib64/stubs/cuda.c
	$(call standin_link,$(filter %.cc,$^) $(STANDIN)/stub.o)

$(STANDIN)/libcublasLt.so.13: $(LIBS)/cublaslt.cc $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,-O3 $< $(DRIVER))

$(STANDIN)/libnccl.so.2: $(LIBS)/nccl.cc $(LIBS)/mesh.h $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,$< $(DRIVER))

$(STANDIN)/libnvidia-ml.so.1: $(LIBS)/nvml.cc $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,$< $(DRIVER))

$(STANDIN)/nvrtc/libnvrtc.so.13: $(LIBS)/nvrtc.cc $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,-O0 $< $(DRIVER))
