#pragma once

#include "support/fork.h"

#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace kiln {

/// Values that are made on first use and then stay where they are. Threads that want the same key
/// wait for the one that makes it; different keys are made in parallel.
template <class Key, class Value>
class OnceMap {
public:
  /// `make` returns a unique_ptr to the value. If it throws, the next caller tries again.
  template <class Make>
  Value &get(const Key &key, const Make &make) {
    Slot &slot = find(key);
    std::lock_guard lock(slot.mutex);
    if (!slot.value)
      slot.value = make();
    return *slot.value;
  }

  /// Those that have been made.
  std::vector<Value *> values() {
    std::vector<Value *> made;
    std::lock_guard lock(mutex_);
    for (auto &[key, slot] : slots_)
      if (std::lock_guard slot_lock(slot.mutex); slot.value)
        made.push_back(slot.value.get());
    return made;
  }

private:
  struct Slot {
    Mutex mutex;
    std::unique_ptr<Value> value;
  };

  Slot &find(const Key &key) {
    std::lock_guard lock(mutex_);
    return slots_[key];
  }

  Mutex mutex_;
  std::map<Key, Slot> slots_;
};

} // namespace kiln
