#pragma once

// The driver's own PTX compiler, called through NVIDIA's PTX Compiler API, which it exports.
//
// The Driver API has no good way to a cubin. cuModuleLoadData keeps it to itself. cuLinkComplete
// gives it back, but compiles it as relocatable code, in which setmaxnreg is ignored.

#include <string>
#include <string_view>

namespace kiln::runtime::ptx_jit {

/// Such as "13.0". Empty where the driver comes without the library.
const std::string &version();

/// The cubin for an architecture such as "sm_90a". Throws ErrorKind::device with the compiler's
/// log, and notes anything in it that costs speed. Needs no context, and threads that call it run
/// in parallel.
std::string compile(std::string_view ptx, std::string_view architecture);

} // namespace kiln::runtime::ptx_jit
