// Modules and launches. A "cubin" from NVRTC's stand-in is source text, which g++ makes a shared library of.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "block.h"

namespace fs = std::filesystem;

struct CUmod_st {
  CUcontext context;
  void* library;
  std::map<std::string, CUfunction> functions;
};

struct CUfunc_st {
  CUmodule module;
  std::string name;
  const standin::Kernel* kernel;
  unsigned shared_limit = standin::kPlainSharedMemory;
};

namespace standin {
namespace {

Handles<CUmod_st> modules;
Handles<CUfunc_st> functions;

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool succeeds(const std::vector<std::string>& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  pid_t child;
  int status = 1;
  if (posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ)) return false;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

// Returns the library for this source. It is kept beside the driver, where all processes share it.
fs::path compile(const std::string& source) {
  Dl_info self;
  dladdr((void*)&compile, &self);
  fs::path home = fs::absolute(self.dli_fname).parent_path();
  std::vector<std::string> command = {
      "g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-fno-plt", "-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions",
      "-fsanitize=thread,alignment,bounds", "-fno-sanitize-recover=alignment,bounds", "-nodefaultlibs", "-Wl,--no-undefined",
      "-I", home, "-include", "warp_host.h"};
  std::string key = source + read_file(home / "warp_host.h") + read_file(home / "kernel.h");
  for (const std::string& word : command) key += word;
  std::string stem = home / "kernels" / std::to_string(std::hash<std::string>()(key));

  fs::create_directories(home / "kernels");
  int lock = open((stem + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0644);
  while (flock(lock, LOCK_EX) < 0 && errno == EINTR) continue;
  if (!fs::exists(stem + ".so")) {
    // The compiler outlives a process that a test kills, so each has its own output.
    std::string output = stem + "." + std::to_string(getpid());
    std::ofstream(stem + ".cc") << source;
    command.insert(command.end(), {stem + ".cc", home / "libcuda.so.1", "-lm", "-lc", "-lgcc", "-o", output});
    if (succeeds(command)) fs::rename(output, stem + ".so");
  }
  close(lock);
  REQUIRE(fs::exists(stem + ".so"), CUDA_ERROR_INVALID_IMAGE, "g++ did not compile %s.cc", stem.c_str());
  return stem + ".so";
}

// Finds the module's own memory, as the calling thread sees it.
void locate(void* library, Launch& launch) {
  struct Search {
    link_map* map;
    Launch& launch;
  } search{nullptr, launch};
  dlinfo(library, RTLD_DI_LINKMAP, &search.map);
  // Taking this variable's address makes the thread's storage exist.
  dlsym(library, "standin_shared");
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& [map, launch] = *static_cast<Search*>(data);
        if (info->dlpi_addr != map->l_addr) return 0;
        for (auto* segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
          if (segment->p_type == PT_LOAD) launch.image = {map->l_addr, segment->p_vaddr + segment->p_memsz};
          if (segment->p_type == PT_TLS) launch.static_shared = {uintptr_t(info->dlpi_tls_data), segment->p_memsz};
        }
        return 1;
      },
      &search);
}

CUmod_st& own(CUmodule module) {
  REQUIRE(modules.get(module, CUDA_ERROR_INVALID_HANDLE).context == &current(), CUDA_ERROR_INVALID_CONTEXT,
          "the module is of another context");
  return *module;
}

CUfunc_st& own(CUfunction function) {
  own(functions.get(function, CUDA_ERROR_INVALID_HANDLE).module);
  return *function;
}

}  // namespace
}  // namespace standin

using namespace standin;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  DRIVER({
    CUctx_st& context = current();
    forbid_in_capture("loading a module");
    int sm;
    REQUIRE(sscanf((const char*)image, "// sm_%d", &sm) == 1, CUDA_ERROR_INVALID_IMAGE, "the image is not from NVRTC's stand-in");
    REQUIRE(sm / 10 == architecture() / 10 && sm <= architecture(), CUDA_ERROR_NO_BINARY_FOR_GPU,
            "code for sm_%d does not run on sm_%d", sm, architecture());
    // The first line stays out, so that all architectures share one build. RTLD_DEEPBIND
    // keeps the kernel's checks from going to Go's race detector, which uses the same names.
    void* library = dlopen(compile(strchr((const char*)image, '\n')).c_str(), RTLD_NOW | RTLD_DEEPBIND);
    REQUIRE(library, CUDA_ERROR_INVALID_IMAGE, "%s", dlerror());
    *module = modules.add(new CUmod_st{&context, library, {}});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  DRIVER(synchronize(*own(module).context); modules.remove(module, CUDA_ERROR_INVALID_HANDLE));
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  DRIVER({
    auto* kernel = static_cast<Kernel*>(dlsym(own(module).library, ("standin_" + std::string(name)).c_str()));
    REQUIRE(kernel, CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name);
    CUfunction& known = module->functions[name];
    if (!known) known = functions.add(new CUfunc_st{module, name, kernel});
    *function = known;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  DRIVER({
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED, "attribute %d has no stand-in", attribute);
    REQUIRE(value >= 0 && value <= shared_memory_limit(), CUDA_ERROR_INVALID_VALUE, "%s asks for %d bytes of shared memory, of %d",
            own(function).name.c_str(), value, shared_memory_limit());
    own(function).shared_limit = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
  DRIVER({
    const Kernel& kernel = *own(function).kernel;
    const char* name = function->name.c_str();
    REQUIRE(threads_y == 1 && threads_z == 1 && !extra, CUDA_ERROR_NOT_SUPPORTED, "%s: only flat blocks and kernelParams have a stand-in", name);
    REQUIRE(x && y && z && x <= INT32_MAX && y <= 65535 && z <= 65535, CUDA_ERROR_INVALID_VALUE, "%s: a grid of (%u, %u, %u)", name, x, y, z);
    REQUIRE(threads && int(threads) <= std::min(kernel.max_threads, kMaxThreads), CUDA_ERROR_INVALID_VALUE,
            "%s: %u threads, with launch bounds of %d", name, threads, kernel.max_threads);
    REQUIRE(shared_bytes <= function->shared_limit, CUDA_ERROR_INVALID_VALUE, "%s: %u bytes of dynamic shared memory, with a limit of %u",
            name, shared_bytes, function->shared_limit);
    std::vector<std::vector<char>> values;
    for (int i = 0; i < kernel.parameters; i++) values.emplace_back((char*)parameters[i], (char*)parameters[i] + kernel.sizes[i]);
    launch(stream, [=]() mutable {
      Launch grid{function->name, function->kernel, {x, y, z}, threads, shared_bytes, {}, {}, {}};
      for (auto& value : values) grid.arguments.push_back(value.data());
      locate(function->module->library, grid);
      run(grid, *function->module->context);
    });
  });
}
