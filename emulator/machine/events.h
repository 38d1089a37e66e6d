#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/fault.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace kiln::emulator {

/// An instruction's work. Whoever has seen `time` of `agent` knows that it is over.
struct Event {
  Agent agent;
  Time time;
  Site site;
};

/// Work that must be over by some later moment. Each agent's latest event stands for its others.
class LatestEvents {
public:
  void add(const Event &event) {
    if (const auto own = std::ranges::find(events_, event.agent, &Event::agent);
        own != events_.end())
      *own = event;
    else
      events_.push_back(event);
  }

  /// One that `view` does not know to be over, if there is one.
  std::optional<Site> unknown_to(const Clock &view) const {
    for (const Event &event : events_)
      if (view[event.agent].seen < event.time)
        return event.site;
    return std::nullopt;
  }

private:
  std::vector<Event> events_;
};

} // namespace kiln::emulator
