#pragma once

// The kinds of memory that a device lends to launches.

#include <cstddef>
#include <memory>
#include <mutex>

namespace kiln::runtime {

/// A CUstream. The emulator runs every launch to its end and ignores streams.
using StreamHandle = void *;

constexpr size_t loan_alignment = 256;

struct LoanTerms {
  size_t bytes = 0;
  StreamHandle stream = nullptr;
  bool is_lasting = false;
};

class Lender {
public:
  virtual ~Lender() = default;
  virtual void take_back(std::byte *memory, const LoanTerms &terms) noexcept = 0;
};

struct GiveBack {
  std::shared_ptr<Lender> lender;
  LoanTerms terms;

  void operator()(std::byte *memory) const noexcept { lender->take_back(memory, terms); }
};

/// Memory with any contents, for the work that is queued on one stream while this lives.
using Loan = std::unique_ptr<std::byte, GiveBack>;

/// A little memory for the launches that one thread queues on one stream while it holds this.
struct Scratch {
  /// This much at the start of the memory is zero, and the launches must leave it so.
  static constexpr size_t zeroed_bytes = 1024;
  static constexpr size_t bytes = zeroed_bytes + 256;

  std::byte *memory = nullptr;
  std::shared_ptr<void> owner;
  std::unique_lock<std::mutex> turn; ///< Held if the memory is shared by the stream's launches.
};

/// Memory that launches on any streams share. Destroying it does not wait for them, and a graph
/// that captures one becomes an owner.
class KeptMemory {
public:
  enum class Access { read, write };

  virtual ~KeptMemory() = default;
  virtual std::byte *data() const = 0;

  /// These go around each use. They order it after the last write, and a write after every use.
  virtual void before_use(StreamHandle stream, Access access) {}
  virtual void after_use(StreamHandle stream, Access access) {}
};

} // namespace kiln::runtime
