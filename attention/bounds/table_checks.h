#pragma once

// Finds a call's stray reads (see stray_reads.h), as cheaply as it can:
//
//   1. The host bounds each index and divisor over all pairs. Nearly always, that clears them all.
//   2. It divides the pairs, until no part can hold a stray read that matters, or it finds one.
//   3. Where the answer depends on device memory, a kernel looks, and records a fault.
//
// Attention's own kernels only clamp, so none of this is in their loops.

#include "attention/bounds/intervals.h"
#include "attention/bounds/stray_reads.h"
#include "kernels/forward/kernels.h"
#include "support/fork.h"

#include <kiln/attention.h>
#include <kiln/faults.h>

#include <list>
#include <mutex>

namespace kiln::attention {

/// The Hazards that may be stray, by their numbers in rising order.
using Suspects = std::vector<int>;

/// Any thread may use it.
class TableChecks {
public:
  explicit TableChecks(const Variant &variant);

  /// Throws ErrorKind::argument for a stray read that the host can prove. Returns the hazards that
  /// only the device can settle, which last as long as this object, or null if there are none.
  const Suspects *check(const AttentionArguments &arguments, const Bindings &bindings);

  /// All that `check` could ever return.
  Suspects all_suspects() const;

  /// Traces the kernel of step 3, for tiles of `tokens` queries. It binds what the forward does,
  /// and "table_fault", which is `fault_code`.
  void trace_kernel(const Suspects &suspects, ShapeClass shape, int tokens) const;
  int64_t fault_code();

private:
  struct Search {
    Suspects suspects;
    IntervalFunction stray_read;
    /// The last call that step 2 looked at, and whether that cleared it.
    PairSet pairs = {};
    std::vector<double> inputs = {};
    bool is_clear = false;
  };

  Search &search_for(std::span<const int> suspects);
  bool clears(Intervals &stray_read, const PairSet &pairs, int &budget) const;

  Variant variant_;
  std::vector<Hazard> hazards_;
  IntervalFunction values_and_extents_;
  Mutex mutex_; ///< Guards the rest.
  std::list<Search> searches_;
  std::optional<Fault> fault_;
};

} // namespace kiln::attention
