#include "runtime/device/ptx_jit.h"

#include "support/message.h"
#include "support/words.h"

#include <kiln/error.h>

#include <dlfcn.h>
#include <memory>
#include <utility>
#include <vector>

namespace kiln::runtime::ptx_jit {
namespace {

using Handle = void *;

/// A pair of functions that give the size of a result and then its bytes.
struct Getter {
  int (*size)(Handle, size_t *) = nullptr;
  int (*bytes)(Handle, char *) = nullptr;

  std::string operator()(Handle handle) const {
    size_t count = 0;
    if (size(handle, &count) != 0 || count == 0)
      return {};
    // A log's terminator, which `count` leaves out, lands on the string's own.
    std::string result(count, '\0');
    return bytes(handle, result.data()) == 0 ? result : std::string();
  }
};

struct Library {
  int (*create)(Handle *, size_t, const char *) = nullptr;
  int (*destroy)(Handle *) = nullptr;
  int (*compile)(Handle, int, const char *const *) = nullptr;
  Getter cubin, error_log, info_log;
  std::string version;
  bool can_split = false; ///< Older compilers may refuse `--split-compile`.

  Library() {
    void *library = dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW | RTLD_LOCAL);
    auto find = [&]<class Function>(Function &function, const std::string &name) {
      function = reinterpret_cast<Function>(dlsym(library, ("nvPTXCompiler" + name).c_str()));
      return function != nullptr;
    };
    auto find_getter = [&](Getter &getter, const std::string &name) {
      return find(getter.size, name + "Size") && find(getter.bytes, name);
    };
    int (*get_version)(unsigned *, unsigned *) = nullptr;
    unsigned major = 0;
    unsigned minor = 0;
    if (library && find(create, "Create") && find(destroy, "Destroy") && find(compile, "Compile") &&
        find_getter(cubin, "GetCompiledProgram") && find_getter(error_log, "GetErrorLog") &&
        find_getter(info_log, "GetInfoLog") && find(get_version, "GetVersion") &&
        get_version(&major, &minor) == 0)
      version = concat(major, '.', minor);
    can_split = std::pair(major, minor) >= std::pair(12U, 9U);
  }
};

const Library &library() {
  static const Library &library = *new Library;
  return library;
}

/// The compiler reports serialized MMAs and an ignored setmaxnreg only as notes.
void note_lost_speed(const std::string &log) {
  for (const std::string_view line : split(log, "\n"))
    if (line.find("(C75") != std::string::npos || line.find("are spilled") != std::string::npos)
      note("the driver's PTX compiler says: ", line);
}

} // namespace

const std::string &version() { return library().version; }

std::string compile(std::string_view ptx, std::string_view architecture) {
  const Library &api = library();
  std::string terminated(ptx);
  Handle handle = nullptr;
  if (int status = api.create(&handle, terminated.size(), terminated.c_str()))
    throw Error(ErrorKind::device, concat("nvPTXCompilerCreate failed with status ", status));
  std::unique_ptr<Handle, int (*)(Handle *)> cleanup(&handle, api.destroy);

  std::string gpu_name = concat("--gpu-name=", architecture);
  std::vector<const char *> options{gpu_name.c_str(), "--verbose", "--warn-on-spills"};
  // Other threads take a kernel's planners meanwhile. The machine code is the same.
  if (api.can_split && ptx.find(".entry ") != ptx.rfind(".entry "))
    options.push_back("--split-compile=4");
  int status = api.compile(handle, static_cast<int>(options.size()), options.data());
  std::string cubin = status == 0 ? api.cubin(handle) : std::string();
  if (cubin.empty())
    throw Error(ErrorKind::device,
                concat("the driver's PTX compiler (version ", api.version, ") failed with status ",
                       status, "; if it does not know this PTX version, update the driver\n",
                       api.error_log(handle)));
  note_lost_speed(api.info_log(handle) + "\n" + api.error_log(handle));
  return cubin;
}

} // namespace kiln::runtime::ptx_jit
