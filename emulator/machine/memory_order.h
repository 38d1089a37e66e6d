// The terms of the PTX memory model.
#pragma once

#include <algorithm>
#include <cstdint>

namespace kiln::emulator {

/// The threads that an operation can synchronize with. A weak operation has none.
enum class Scope : uint8_t { none, block, cluster, device };

/// What an instruction's modifiers ask for.
struct MemoryOrder {
  Scope scope = Scope::none;
  bool acquires = false, releases = false;
};

/// Where an operation ran, and how far it reaches from there.
struct Reach {
  uint32_t cluster = 0;
  uint8_t rank = 0; ///< Of the block in its cluster.
  Scope scope = Scope::none;

  bool operator==(const Reach &) const = default;

  /// The narrowest scope that holds both.
  Scope distance_to(const Reach &other) const {
    if (cluster != other.cluster)
      return Scope::device;
    return rank != other.rank ? Scope::cluster : Scope::block;
  }
  /// Whether each reaches the other, which the ISA calls being morally strong.
  bool meets(const Reach &other) const {
    return std::min(scope, other.scope) >= distance_to(other);
  }
};

} // namespace kiln::emulator
