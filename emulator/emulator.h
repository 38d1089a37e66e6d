#pragma once

#include "support/device.h"

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace kiln::emulator {

/// When copies and other asynchronous work land, within what the PTX ISA allows.
enum class Completion {
  early,  ///< As they are issued.
  late,   ///< Only once no warp can go on without them.
  random, ///< At a seeded moment in between.
};

struct Options {
  uint64_t seed = 0;       ///< Fixes the order of warps and of asynchronous work.
  int multiprocessors = 3; ///< Few, so that persistent loops and rings wrap on small inputs.
  Completion completion = Completion::random;
  int threads = 0; ///< Host threads that run blocks; 0 means one per core.
};

struct Traffic {
  uint64_t bytes_read = 0;
  uint64_t bytes_written = 0;

  void operator+=(const Traffic &other) {
    bytes_read += other.bytes_read;
    bytes_written += other.bytes_written;
  }
};

/// The work of finished launches. Bytes that TMA clips away are not counted.
struct Counters {
  Traffic global;
  std::map<std::string, Traffic> regions; ///< By MemoryRegion::name.
  uint64_t mma_flops = 0;                 ///< 2MNK for each MMA.
  uint64_t instructions = 0;              ///< Once for each warp that executes one.
  uint64_t launches = 0;
};

/// A device that interprets PTX on the host and checks it as it goes. Its memory is host memory.
/// A launch that does something illegal throws Error(ErrorKind::fault).
class Emulator : public runtime::Device {
public:
  virtual Counters counters() const = 0;
  virtual void reset_counters() = 0;
};

std::unique_ptr<Emulator> make_emulator(const Options &options = {});

} // namespace kiln::emulator
