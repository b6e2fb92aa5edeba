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

.PHONY: twins toolkit standins test-cuda cuda-commands lint-cuda test-kernels test-standins gpu-check test-gpu-check

# $(call build_twins,TOOLKIT,FOLDER,LINKER FLAGS)
build_twins = for name in ndl ndl-coord ndl-worker; do \
	$(call cuda_env,$(1)) go build -tags cuda -ldflags '$(GO_LDFLAGS) $(3)' -o $(2)/$$name-cuda ./cmd/$$name || exit; done

twins:
ifneq ($(wildcard $(CUDA_HOME)/include/cublasLt.h),)
	$(call build_twins,$(CUDA_HOME),bin)
else
	@echo 'There is no CUDA toolkit, so these commands use the CPU alone. For GPUs, set CUDA_HOME or run: make toolkit && make'
endif

toolkit: $(FETCHED)

$(FETCHED):
	scripts/fetch-toolkit.sh $(TOOLKIT)

# The stand-ins. NVRTC's has a folder of its own, so that the real one can run with the others.
STANDIN := $(TOOLKIT)/standin
LIBS := internal/standin/libs
DRIVER := $(STANDIN)/libcuda.so.1
standin_link = $(CXX) -std=c++20 -O3 -march=native -mprefer-vector-width=512 -fPIC -shared -fno-plt -fcf-protection=none -fno-semantic-interposition -fno-strict-aliasing \
	-Wall -Wextra -Wno-missing-field-initializers -isystem $(TOOLKIT)/include -Wl,--default-symver,-soname,$(@F) -o $@.new $(1) && mv $@.new $@

standins: $(addprefix $(STANDIN)/,libcuda.so.1 libcublasLt.so.13 libnccl.so.2 libnvidia-ml.so.1 nvrtc/libnvrtc.so.13 warp_host.h kernel.h)

$(STANDIN)/%.h: $(LIBS)/%.h | $(DRIVER)
	cp $< $@

# The stub gives the driver the hundreds of names that gorgonia.org/cu links and ndl never calls.
$(DRIVER): $(addprefix $(LIBS)/,machine.cc memory.cc stream.cc module.cc block.cc warp.cc access.cc graph.cc races.cc standin.h races.h block.h kernel.h) $(FETCHED)
	mkdir -p $(STANDIN)/nvrtc
	$(CC) -c -fPIC -o $(STANDIN)/stub.o $(TOOLKIT)/lib64/stubs/cuda.c
	$(call standin_link,$(filter %.cc,$^) $(STANDIN)/stub.o)

$(STANDIN)/libcublasLt.so.13: $(LIBS)/cublaslt.cc $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,$< $(DRIVER))

$(STANDIN)/libnccl.so.2: $(LIBS)/nccl.cc $(LIBS)/mesh.h $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,$< $(DRIVER))

$(STANDIN)/libnvidia-ml.so.1: $(LIBS)/nvml.cc $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,$< $(DRIVER))

$(STANDIN)/nvrtc/libnvrtc.so.13: $(LIBS)/nvrtc.cc $(LIBS)/standin.h | $(DRIVER)
	$(call standin_link,-O0 $< $(DRIVER))

# The tests, on the stand-ins.
CUDA_PACKAGES := ./device/cuda ./nccl ./cmd/internal/hardware
CHECK := $(CURDIR)/build/gpu-check
CUDA_GO := $(call cuda_env,$(TOOLKIT))
ON_STANDINS := NDL_STANDIN=$(STANDIN) LD_LIBRARY_PATH=$(STANDIN)/nvrtc:$(STANDIN) NDL_BIN=$(CHECK)/bin NDL_TEST_GPUS=4

test-cuda: lint-cuda test-kernels test-standins

cuda-commands: $(FETCHED)
	go build -ldflags '$(GO_LDFLAGS) -s' -o $(CHECK)/bin/ ./cmd/...
	$(call build_twins,$(TOOLKIT),$(CHECK)/bin,-s)

lint-cuda: $(FETCHED)
	$(CUDA_GO) go vet -tags cuda $(CUDA_PACKAGES)
	$(CUDA_GO) $(STATICCHECK) -tags cuda $(CUDA_PACKAGES)

DISASSEMBLER := $(TOOLKIT)/disassembler/nvidia/cu13/bin

$(DISASSEMBLER)/nvdisasm:
	python3 -m pip install --quiet --no-deps --disable-pip-version-check --target $(TOOLKIT)/disassembler nvidia-cuda-nvdisasm==13.2.51

# With the real NVRTC.
test-kernels: standins $(DISASSEMBLER)/nvdisasm
	$(CUDA_GO) PATH="$(DISASSEMBLER):$$PATH" LD_LIBRARY_PATH=$(STANDIN) NDL_CUDA_COMPILE=1 go test -tags cuda -run TestKernelsCompile ./device/cuda

# Go's cache of results cannot see the stand-ins change, hence -count=1. sm_86 has the least shared memory.
test-standins: standins cuda-commands
	$(ON_STANDINS) $(CUDA_GO) go test -count=1 -tags cuda ./device/cuda ./nccl
	$(ON_STANDINS) $(CUDA_GO) NDL_STANDIN_SM=86 go test -count=1 -tags cuda -run Conformance ./device/cuda
	$(ON_STANDINS) $(CUDA_GO) go test -count=1 ./internal/standin ./cmd/internal/hardware
	$(ON_STANDINS) go test -count=1 -run OnGPUs ./cmd/ndl
	$(ON_STANDINS) go test -count=1 ./e2e

# The archive for a real GPU. The tests find their files from go.mod.
gpu-check: cuda-commands
	$(CUDA_GO) go test -c -tags cuda -ldflags -s -o $(CHECK)/bin/ ./device/cuda ./nccl
	go test -c -ldflags -s -o $(CHECK)/bin/ ./e2e
	cp -R go.mod reference testdata scripts/gpu_check.py $(CHECK)
	install -D bench/training.py $(CHECK)/bench/training.py
	$(if $(wildcard ../shared/golden),cp -R --no-preserve=mode ../shared/golden ../shared/models $(CHECK)/testdata)
	XZ_OPT='--x86 --lzma2=preset=1 --threads=0' tar --create --xz --file $(CHECK).tar.xz --directory $(dir $(CHECK)) \
		--exclude bin/ndl --exclude bin/ndl-coord-cuda gpu-check
	@[ $$(wc -c <$(CHECK).tar.xz) -lt $$((64 << 20)) ] || { echo '$(CHECK).tar.xz has outgrown 64 MiB'; exit 1; }
	@echo 'On a machine with a GPU: tar xf gpu-check.tar.xz && python3 gpu-check/gpu_check.py'

test-gpu-check: gpu-check standins python
	dir=$$(mktemp -d) && trap 'rm -rf $$dir' EXIT && tar --extract --file $(CHECK).tar.xz --directory $$dir && \
		$(ON_STANDINS) $(PYTHON) $$dir/gpu-check/gpu_check.py --dry-run --out build/gpu-check-logs
