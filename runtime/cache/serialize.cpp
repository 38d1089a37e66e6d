#include "runtime/cache/serialize.h"

#include <concepts>
#include <type_traits>

namespace kiln::runtime {
namespace {

using namespace compiler;

/// Passes each field of a struct to `visit`. A structured binding must name them all, so a field
/// added to the manifest is a compile error here, and is never silently lost.
template <class T, class Visit>
void visit_fields(T &value, Visit &visit) {
#define KILN_FIELDS(Type, ...)                                                                     \
  if constexpr (std::same_as<std::remove_const_t<T>, Type>) {                                      \
    auto &[__VA_ARGS__] = value;                                                                   \
    visit(__VA_ARGS__);                                                                            \
  } else
  // clang-format off
  KILN_FIELDS(Compiled, ptx, manifest)
  KILN_FIELDS(Manifest, planners, plan_bytes, main, tensors)
  KILN_FIELDS(Entry, name, threads, shared_bytes, blocks_per_multiprocessor, arguments, cluster, starts_early)
  KILN_FIELDS(Argument, kind, parameter, dim, box_rows, box_columns, swizzle_bytes)
  KILN_FIELDS(TensorUse, parameter, written, needs_aligned_rows)
  KILN_FIELDS(HostExpression, steps)
  KILN_FIELDS(HostExpression::Step, op, constant, dim)
  static_assert(sizeof(T) == 0, "list this type's fields above");
  // clang-format on
#undef KILN_FIELDS
}

template <class T>
concept Sequence = requires(T value) { value.resize(0); };

struct Writer {
  std::string bytes;

  void operator()(const auto &...values) { (write(values), ...); }

  template <class T>
  void write(const T &value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
    } else if constexpr (Sequence<T>) {
      write(value.size());
      for (const auto &element : value)
        write(element);
    } else {
      visit_fields(value, *this);
    }
  }
};

struct Reader {
  std::string_view bytes;
  bool ran_out = false;

  void operator()(auto &...values) { (read(values), ...); }

  bool has(size_t count) {
    ran_out |= bytes.size() < count;
    return !ran_out;
  }

  template <class T>
  void read(T &value) {
    if constexpr (std::is_scalar_v<T>) {
      if (has(sizeof value)) {
        bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
        bytes.remove_prefix(sizeof value);
      }
    } else if constexpr (Sequence<T>) {
      size_t size = 0;
      read(size);
      value.resize(has(size) ? size : 0);
      for (auto &element : value)
        read(element);
    } else {
      visit_fields(value, *this);
    }
  }
};

} // namespace

std::string serialize(const Compiled &compiled) {
  Writer writer;
  writer(compiled);
  return std::move(writer.bytes);
}

std::optional<Compiled> deserialize(std::string_view bytes) {
  Reader reader{bytes};
  Compiled compiled;
  reader(compiled);
  if (reader.ran_out || !reader.bytes.empty())
    return std::nullopt;
  return compiled;
}

} // namespace kiln::runtime
