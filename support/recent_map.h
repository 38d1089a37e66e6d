#pragma once

#include "support/fork.h"

#include <list>
#include <map>
#include <memory>
#include <mutex>

namespace kiln {

/// Like OnceMap, but it forgets. A value stays while anyone holds it. Adding a value drops all the
/// idle ones but the `most_idle` that were last asked for.
template <class Key, class Value>
class RecentMap {
public:
  explicit RecentMap(size_t most_idle) : most_idle_(most_idle) {}

  /// `make` returns a shared_ptr to the value. If it throws, the next caller tries again.
  template <class Make>
  std::shared_ptr<Value> get(const Key &key, const Make &make) {
    const std::shared_ptr<Slot> slot = find(key);
    std::lock_guard lock(slot->mutex);
    if (!slot->value)
      slot->value = make();
    return slot->value;
  }

private:
  struct Slot {
    const Key key;
    Mutex mutex;
    std::shared_ptr<Value> value;
  };
  using Slots = std::list<std::shared_ptr<Slot>>;

  std::shared_ptr<Slot> find(const Key &key) {
    Slots forgotten; // Freed after the lock is.
    std::lock_guard lock(mutex_);
    if (const auto known = places_.find(key); known != places_.end()) {
      newest_first_.splice(newest_first_.begin(), newest_first_, known->second);
    } else {
      forgotten = take_excess();
      newest_first_.push_front(std::make_shared<Slot>(key));
      places_.emplace(key, newest_first_.begin());
    }
    return newest_first_.front();
  }

  Slots take_excess() {
    Slots excess;
    size_t idle = 0;
    for (auto next = newest_first_.begin(); next != newest_first_.end();) {
      if (const auto place = next++; is_idle(*place) && ++idle > most_idle_) {
        places_.erase((*place)->key);
        excess.splice(excess.end(), newest_first_, place);
      }
    }
    return excess;
  }

  static bool is_idle(const std::shared_ptr<Slot> &slot) {
    if (slot.use_count() > 1)
      return false; // A thread is in `get`, perhaps for long.
    std::lock_guard lock(slot->mutex);
    return slot->value.use_count() <= 1;
  }

  const size_t most_idle_;
  Mutex mutex_;
  Slots newest_first_;
  std::map<Key, typename Slots::iterator> places_;
};

} // namespace kiln
