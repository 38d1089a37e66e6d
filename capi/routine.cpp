#include "capi/call.h"
#include "runtime/routines/state.h"

#include <kiln/routine_c.h>

#include <ranges>

using namespace kiln;
using namespace kiln::c_api;

namespace {

/// A routine, and what the C API lends out of it.
struct HeldRoutine {
  explicit HeldRoutine(const Routine &held) : routine(held) {
    for (const RoutineParameter &parameter : routine.parameters()) {
      std::vector<const char *> &shape = shapes.emplace_back();
      for (const std::string &size : parameter.shape)
        shape.push_back(size.c_str());
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
      parameters.push_back({parameter.name.c_str(), name_of(parameter.dtype).data(),
                            static_cast<int32_t>(parameter.role), parameter.is_table,
                            parameter.extents.size(), parameter.extents.begin(),
                            shape.empty() ? nullptr : shape.data()});
    }
    description = {routine.name().c_str(),
                   Routine::State::of(routine).interface.fingerprint.c_str(), parameters.data(),
                   parameters.size()};
  }

  const Routine routine;
  std::list<std::vector<const char *>> shapes;
  std::vector<kiln_routine_parameter> parameters;
  kiln_routine_description description;
};

using Routines = Handles<kiln_routine, const HeldRoutine>;

kiln_routine *hold_routine(const Routine &routine) {
  return Routines::add(std::make_shared<HeldRoutine>(routine));
}

Routine to_routine(const kiln_routine *handle) { return Routines::get(handle, "routine")->routine; }

std::vector<std::string> to_strings(const char *const *texts, size_t count, const char *name) {
  std::vector<std::string> strings;
  for (size_t i = 0; i < count; ++i)
    strings.emplace_back(not_null(not_null(texts, name)[i], name));
  return strings;
}

SourceOptions to_source_options(const kiln_source_options *options) {
  if (!options)
    return {};
  const kiln_source_options given = sized(options, "options");
  return {.name = given.name ? given.name : "",
          .constants = to_strings(given.constants, given.constant_count, "constants"),
          .schedule = given.schedule ? given.schedule : "",
          .flags = to_strings(given.flags, given.flag_count, "flags")};
}

/// It allocates nothing unless there are very many.
class RoutineBindings {
public:
  RoutineBindings(const Routine &routine, const kiln_binding *given, size_t count) {
    const auto names = std::views::transform(routine.parameters(), &RoutineParameter::name);
    bindings_.reserve(std::min(count, names.size()));
    for (size_t i = 0; i < count; ++i) {
      const Binding binding = to_binding(not_null(given, "bindings")[i]);
      if (std::ranges::count(names, binding.name) == 0)
        fail_argument("the routine '", routine.name(), "' has no parameter '", binding.name,
                      "'; it has ", runtime::listed(names));
      if (Bindings(*this).find(binding.name))
        fail_argument("'", binding.name, "' is bound twice");
      bindings_.push_back(binding);
    }
    if (const Tensor *leader = runtime::first_tensor(bindings_))
      for (size_t i = 0; i < count; ++i)
        if (std::get_if<Tensor>(&bindings_[i].value) == leader)
          to_leading_tensor(given[i].tensor, given[i].name);
  }

  operator Bindings() const { return std::span<const Binding>(bindings_); }

private:
  alignas(Binding) std::array<std::byte, 32 * sizeof(Binding)> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Binding> bindings_{&memory_};
};

} // namespace

kiln_status kiln_routine_load(const char *path, const kiln_source_options *options,
                              kiln_routine **result) {
  return produce(result, [&] {
    return hold_routine(Routine::load(not_null(path, "path"), to_source_options(options)));
  });
}

kiln_status kiln_routine_destroy(kiln_routine *routine) {
  return Routines::destroy(routine, "routine");
}

kiln_status kiln_routine_backward(const kiln_routine *routine, kiln_routine **result) {
  return produce(result, [&] {
    const Routine forward = to_routine(routine);
    return forward.backward() ? hold_routine(*forward.backward()) : nullptr;
  });
}

kiln_status kiln_routine_describe(const kiln_routine *routine,
                                  const kiln_routine_description **result) {
  return produce(result, [&] { return &Routines::get(routine, "routine")->description; });
}

kiln_status kiln_routine_shape(const kiln_routine *handle, const char *tensor,
                               const kiln_binding *bindings, size_t count, int64_t *result) {
  return guarded([&] {
    const Routine routine = to_routine(handle);
    const Dims shape =
        routine.shape_of(not_null(tensor, "tensor"), RoutineBindings(routine, bindings, count));
    std::ranges::copy(shape, not_null(result, "result"));
  });
}

kiln_status kiln_routine_launch(const kiln_routine *handle, const kiln_binding *bindings,
                                size_t count, void *stream) {
  return guarded([&] {
    const Routine routine = to_routine(handle);
    routine.launch(RoutineBindings(routine, bindings, count), stream);
  });
}

kiln_status kiln_routine_export(const kiln_routine *routine, const char *targets,
                                const char *path) {
  return guarded(
      [&] { to_routine(routine).export_to(not_null(path, "path"), split_targets(targets)); });
}

kiln_status kiln_routine_report(const kiln_routine *routine, const char **result) {
  thread_local std::string last_report;
  return produce(result, [&] { return (last_report = to_routine(routine).report()).c_str(); });
}
