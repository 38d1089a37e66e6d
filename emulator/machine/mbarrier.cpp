#include "emulator/machine/mbarrier.h"

#include <cstdlib>

namespace kiln::emulator {
namespace {

constexpr int64_t max_count = (1 << 20) - 1;

} // namespace

Mbarrier::Mbarrier(Agent agent, uint32_t offset, uint64_t arrivals, const Access &init)
    : agent_(agent), offset_(offset), init_(init), arrivals_(static_cast<int64_t>(arrivals)),
      pending_arrivals_(arrivals_) {
  if (arrivals_ < 1 || arrivals_ > max_count)
    throw Fault("mbarrier misuse", "the count ", arrivals, " is not between 1 and ", max_count);
}

void Mbarrier::check_initialized(const Clock &view, Lanes own_lanes) const {
  if (!init_.seen_by(view, own_lanes))
    throw Fault("shared-memory race", "this use of the mbarrier at ", Hex{offset_},
                " is not ordered after its initialization")
        .after(init_.site);
}

void Mbarrier::expect_bytes(int64_t bytes) {
  pending_bytes_ += bytes;
  if (std::abs(pending_bytes_) > max_count)
    throw Fault("mbarrier misuse", "too many bytes are pending on ", describe());
  end_phase_if_done();
}

void Mbarrier::expect_arrival(const Event &increment) {
  ++pending_arrivals_;
  increments_.add(increment);
}

void Mbarrier::arrive(uint64_t count, const Clock &clock) {
  if (clock[agent_].seen < phase_)
    throw Fault("mbarrier misuse", "this arrival is not ordered after a wait for the previous ",
                "phase, so it may count towards either, on ", describe());
  if (count < 1 || count > static_cast<uint64_t>(pending_arrivals_))
    throw Fault("mbarrier misuse", count, " arrivals do not fit ", describe());
  pending_arrivals_ -= static_cast<int64_t>(count);
  gathering_.join(clock);
  end_phase_if_done();
}

void Mbarrier::begin_copy(const Clock &issuer, Site site) {
  check_initialized(issuer);
  if (!init_fenced_ && !init_.fenced_in(issuer))
    throw Fault("missing proxy fence", "this copy signals the mbarrier at ", Hex{offset_},
                ", but neither fence.mbarrier_init nor fence.proxy.async followed its init")
        .after(init_.site);
  ++copies_in_flight_;
  last_copy_ = site;
}

void Mbarrier::finish_copy(uint32_t bytes, const Clock &clock) {
  gathering_.join(clock);
  --copies_in_flight_;
  last_landing_ = phase_ + 1;
  expect_bytes(-int64_t{bytes});
}

std::optional<Site> Mbarrier::unawaited_copy() const {
  if (copies_in_flight_ > 0 || last_observed_ < last_landing_)
    return last_copy_;
  return std::nullopt;
}

const Clock &Mbarrier::observe(const Event &wait) {
  waits_.add(wait);
  last_observed_ = phase_;
  return released_;
}

void Mbarrier::end_phase_if_done() {
  if (pending_arrivals_ != 0 || pending_bytes_ != 0)
    return;
  if (const std::optional<Site> wait = waits_.unknown_to(gathering_))
    throw Fault("mbarrier misuse", "this ends a phase that is not ordered after a wait for the ",
                "previous one, which may miss it and hang, on ", describe())
        .after(*wait);
  if (const std::optional<Site> increment = increments_.unknown_to(gathering_))
    throw Fault("mbarrier misuse", "no arrival follows a cp.async.mbarrier.arrive without .noinc, ",
                "so the phase may end before it, on ", describe())
        .after(*increment);
  waits_ = increments_ = {};
  ++phase_;
  pending_arrivals_ = arrivals_;
  gathering_.advance(agent_, {.seen = phase_});
  released_ = gathering_;
}

std::string Mbarrier::describe() const {
  return concat("the mbarrier at ", Hex{offset_}, " (phase ", phase_, ", with ", pending_arrivals_,
                " of ", arrivals_, " arrivals and ", pending_bytes_, " bytes pending)");
}

} // namespace kiln::emulator
