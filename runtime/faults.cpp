#include "runtime/place.h"
#include "support/digest.h"
#include "support/fault_record.h"
#include "support/fork.h"
#include "support/manifest.h"
#include "support/message.h"

#include <kiln/faults.h>

#include <map>
#include <mutex>

namespace kiln {
namespace {

using compiler::fault_details, compiler::fault_in_flux, compiler::no_fault;

static_assert(Fault::most_details == fault_details &&
              sizeof(runtime::FaultRecord::words) == 8 * (1 + fault_details));

struct KnownFaults {
  Mutex mutex;
  std::map<int64_t, Fault::Describe> by_code;
  std::map<int64_t, std::string> names;
};

/// A fault may be reported long after its kernel is gone, so none is ever forgotten.
KnownFaults &known_faults() {
  static auto &known = *new KnownFaults;
  return known;
}

std::string describe_fault(int64_t code, std::span<const int64_t> details) {
  KnownFaults &known = known_faults();
  const std::scoped_lock lock(known.mutex);
  const auto found = known.by_code.find(code);
  return found == known.by_code.end()
             ? concat("a kernel recorded the unknown fault ", code, "; update Kiln")
             : found->second(details);
}

void throw_fault_of(runtime::FaultRecord &record) {
  const std::atomic_ref state(record.words[0]);
  uint64_t code = state.load(std::memory_order_relaxed);
  if (code == no_fault || code == fault_in_flux ||
      !state.compare_exchange_strong(code, fault_in_flux))
    return;
  std::array<int64_t, fault_details> details{};
  std::copy(record.words.begin() + 1, record.words.end(), details.begin());
  state = no_fault;
  throw Error(ErrorKind::argument, describe_fault(static_cast<int64_t>(code), details) +
                                       " (the device found this in an earlier call)");
}

} // namespace

Fault::Fault(std::string_view name, const Describe &describe) {
  constexpr int hex_digits = 15;
  code_ = fault_in_flux + 1 + std::stoll(digest({name}).substr(0, hex_digits), nullptr, 16);
  KnownFaults &known = known_faults();
  const std::scoped_lock lock(known.mutex);
  known.by_code.try_emplace(code_, describe);
  known.names.try_emplace(code_, name);
}

std::optional<std::string> runtime::name_of_fault(int64_t code) {
  KnownFaults &known = known_faults();
  const std::scoped_lock lock(known.mutex);
  return known.names.contains(code) ? std::optional(known.names.at(code)) : std::nullopt;
}

void runtime::throw_recorded_fault() { for_each_fault_record(throw_fault_of); }

void check() {
  runtime::synchronize_gpus();
  runtime::throw_recorded_fault();
}

} // namespace kiln
