// A libnvidia-ptxjitcompiler.so.1 for the mock driver. It announces each compile on standard error,
// and plays dead if MOCK_NO_PTX_COMPILER is set. It holds up a kernel named "paired..." until a
// second one comes.

#include "mock_gpus.h"

#include <kiln/api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <latch>
#include <string>

namespace {

struct Compiler {
  std::string ptx, cubin, errors, notes;
};

Compiler *compiler(void *handle) { return static_cast<Compiler *>(handle); }

} // namespace

#define GETTER(name, field, terminator)                                                            \
  KILN_API int nvPTXCompilerGet##name##Size(void *handle, size_t *bytes) {                         \
    *bytes = compiler(handle)->field.size();                                                       \
    return 0;                                                                                      \
  }                                                                                                \
  KILN_API int nvPTXCompilerGet##name(void *handle, char *bytes) {                                 \
    std::memcpy(bytes, compiler(handle)->field.c_str(),                                            \
                compiler(handle)->field.size() + (terminator));                                    \
    return 0;                                                                                      \
  }

extern "C" {

GETTER(CompiledProgram, cubin, 0)
GETTER(ErrorLog, errors, 1)
GETTER(InfoLog, notes, 1)

KILN_API int nvPTXCompilerGetVersion(unsigned *major, unsigned *minor) {
  *major = 13;
  *minor = 0;
  return std::getenv("MOCK_NO_PTX_COMPILER") != nullptr;
}

KILN_API int nvPTXCompilerCreate(void **handle, size_t bytes, const char *ptx) {
  *handle = new Compiler{std::string(ptx, bytes)};
  return 0;
}

KILN_API int nvPTXCompilerDestroy(void **handle) {
  delete compiler(*handle);
  return 0;
}

KILN_API int nvPTXCompilerCompile(void *handle, int, const char *const *options) {
  std::fprintf(stderr, "assembling with %s\n", options[0]);
  static std::latch pair(2);
  if (compiler(handle)->ptx.starts_with("// paired"))
    pair.arrive_and_wait();
  const std::string architecture = std::strchr(options[0], '=') + 1;
  if (compiler(handle)->ptx.find("bad_ptx") != std::string::npos ||
      !mock::can_compile(compiler(handle)->ptx, architecture)) {
    compiler(handle)->errors = "line 1: the compiler's log";
    return 3;
  }
  compiler(handle)->notes = "ptxas info : Used 8 registers\n";
  if (compiler(handle)->ptx.find("slow_ptx") != std::string::npos)
    compiler(handle)->notes += "ptxas info : (C7510) serialized\n";
  compiler(handle)->cubin =
      std::string(mock::cubin_tag) + architecture + '\n' + compiler(handle)->ptx;
  return 0;
}

} // extern "C"
