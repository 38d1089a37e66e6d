#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/events.h"
#include "emulator/machine/shared_memory.h"

#include <optional>
#include <string>

namespace kiln::emulator {

/// A phase ends when both its pending arrivals and its pending bytes are zero. As an agent, the
/// mbarrier's time is the number of phases that have ended.
class Mbarrier {
public:
  Mbarrier(Agent agent, uint32_t offset, uint64_t arrivals, const Access &init);

  Agent agent() const { return agent_; }
  const Access &init() const { return init_; }
  Time phase() const { return phase_; }

  /// Throws unless the initialization is ordered before a user who knows `view`.
  void check_initialized(const Clock &view, Lanes own_lanes = 0) const;
  void fence_init() { init_fenced_ = true; }

  void expect_bytes(int64_t bytes);
  /// The phase must not be able to end before `increment`.
  void expect_arrival(const Event &increment);
  void arrive(uint64_t count, const Clock &clock);

  void begin_copy(const Clock &issuer, Site site);
  /// `clock` is what the copy passes on besides its own bytes.
  void finish_copy(uint32_t bytes, const Clock &clock);
  /// A copy that no thread has waited for, if there is one.
  std::optional<Site> unawaited_copy() const;

  bool has_ended(uint64_t parity) const { return (parity & 1) != (phase_ & 1U); }
  /// Records a successful wait, and returns what it acquires. A wait tells phases apart only by
  /// their parity, so the next phase must not be able to end before it.
  const Clock &observe(const Event &wait);

  std::string describe() const;

private:
  void end_phase_if_done();

  Agent agent_;
  uint32_t offset_;
  Access init_;
  bool init_fenced_ = false;

  Time phase_ = 0;
  int64_t arrivals_, pending_arrivals_;
  int64_t pending_bytes_ = 0;
  Clock gathering_, released_;

  LatestEvents waits_, increments_; ///< Since the last phase ended.

  int copies_in_flight_ = 0;
  Site last_copy_;
  Time last_landing_ = 0, last_observed_ = 0;
};

} // namespace kiln::emulator
