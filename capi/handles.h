#pragma once

// A handle is a serial number, not an address, so a stale one is found out and never followed.

#include "capi/boundary.h"
#include "support/fork.h"

#include <kiln/attention.h>
#include <kiln/saved_variant.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace kiln::c_api {

/// One count for all kinds, so that a handle of the wrong kind is found out too.
inline std::atomic<uintptr_t> handles_made = 0;

template <class Handle, class Object>
class Handles {
public:
  static Handle *add(std::shared_ptr<Object> object) {
    auto *handle = reinterpret_cast<Handle *>(++handles_made);
    const std::scoped_lock lock(table().mutex);
    table().objects.emplace(handle, std::move(object));
    return handle;
  }

  /// The result keeps the object alive, whatever another thread destroys.
  static std::shared_ptr<Object> get(const Handle *handle, const char *name) {
    const std::scoped_lock lock(table().mutex);
    const auto found = table().objects.find(not_null(handle, name));
    if (found == table().objects.end())
      fail_argument("'", name, "' has been destroyed, or is not a handle of that kind");
    return found->second;
  }

  static kiln_status destroy(const Handle *handle, const char *name) {
    return guarded([&] {
      if (!handle)
        return;
      const std::shared_ptr<Object> freed_after_the_lock = get(handle, name);
      const std::scoped_lock lock(table().mutex);
      table().objects.erase(handle);
    });
  }

private:
  struct Table {
    Mutex mutex;
    std::unordered_map<const Handle *, std::shared_ptr<Object>> objects;
  };

  /// Never destroyed, since a host may free its handles while the process exits.
  static Table &table() {
    static Table &table = *new Table;
    return table;
  }
};

/// A variant, and what the C API lends out of it.
struct HeldVariant {
  explicit HeldVariant(const Variant &variant);

  Variant variant;
  std::string text;
  std::vector<VariantParameter> parameters;
  std::vector<kiln_parameter> c_parameters;
};

using Variants = Handles<kiln_variant, const HeldVariant>;
using Attentions = Handles<kiln_attention, const Attention>;
using Plans = Handles<kiln_plan, const Plan>;

inline kiln_variant *hold(const Variant &variant) {
  return Variants::add(std::make_shared<HeldVariant>(variant));
}

/// By kiln_dtype.
constexpr std::array dtypes = {DType::boolean, DType::i32, DType::i64, DType::f16,
                               DType::bf16,    DType::f32, DType::f64};

} // namespace kiln::c_api
