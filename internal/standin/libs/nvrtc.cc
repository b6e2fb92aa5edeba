// NVRTC's stand-in. Its "cubin" is the program as one piece of C++, which the driver's stand-in compiles.
#include <nvrtc.h>

#include <cstring>
#include <regex>
#include <sstream>
#include <utility>

#include "standin.h"

#define NVRTC(...) return standin::enter<nvrtcResult>(__func__, [&] { __VA_ARGS__; })

struct _nvrtcProgram {
  std::string name;
  std::map<std::string, std::string> files;
  std::string cubin;
};

namespace {

standin::Handles<_nvrtcProgram> programs;

_nvrtcProgram& own(nvrtcProgram program) { return programs.get(program, NVRTC_ERROR_INVALID_PROGRAM); }

// Appends a file with its headers in place, each once, and describes the kernels that it declares.
void flatten(_nvrtcProgram& program, const std::string& name, std::string& descriptions) {
  static const std::regex include("#include \"(.*)\".*");
  static const std::regex kernel(R"(extern "C" __global__ void __launch_bounds__\((.*?)\) (\w+)\(.*)");
  std::istringstream lines(std::exchange(program.files[name], ""));
  auto place = [&](int line) { program.cubin += "#line " + std::to_string(line) + " \"" + name + "\"\n"; };
  place(1);
  int number = 1;
  for (std::string line; getline(lines, line); number++) {
    std::smatch match;
    if (std::regex_match(line, match, include) && program.files.count(match[1])) {
      flatten(program, match[1], descriptions);
      place(number + 1);
      continue;
    }
    if (std::regex_match(line, match, kernel)) {
      descriptions += match.format("extern \"C\" const standin::Kernel standin_$2 = standin::describe<$2>($2, $1);\n");
    }
    program.cubin += (line == "#pragma once" ? "" : line) + "\n";
  }
}

}  // namespace

// No real release has this version, so a cache of cubins keeps the two kinds apart.
nvrtcResult nvrtcVersion(int* major, int* minor) { NVRTC(*major = CUDA_VERSION / 1000; *minor = 999); }

const char* nvrtcGetErrorString(nvrtcResult result) { return result ? "refused by NVRTC's stand-in" : "NVRTC_SUCCESS"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int headers,
                               const char* const* texts, const char* const* names) {
  NVRTC({
    *program = programs.add(new _nvrtcProgram{name, {{name, source}}, ""});
    for (int i = 0; i < headers; i++) (*program)->files[names[i]] = texts[i];
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  NVRTC(own(*program) = {}; programs.remove(std::exchange(*program, nullptr), NVRTC_ERROR_INVALID_PROGRAM));
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  NVRTC({
    static const std::regex architecture(R"((?:--gpu-architecture|-arch)=(sm_\d+))"), define(R"(-D(\w+)=(.*))");
    std::string target, defines, descriptions;
    for (int i = 0; i < count; i++) {
      std::cmatch match;
      if (std::regex_match(options[i], match, architecture)) target = match[1];
      if (std::regex_match(options[i], match, define)) defines += match.format("#define $1 $2\n");
    }
    REQUIRE(!target.empty(), NVRTC_ERROR_INVALID_OPTION, "only --gpu-architecture=sm_XY gives a cubin");
    own(program).cubin = "// " + target + "\n" + defines;
    flatten(*program, program->name, descriptions);
    program->cubin += descriptions + "thread_local int standin_shared;\n";
  });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) { NVRTC(own(program); *size = 1); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { NVRTC(own(program); *log = 0); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { NVRTC(*size = own(program).cubin.size() + 1); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) { NVRTC(strcpy(cubin, own(program).cubin.c_str())); }
