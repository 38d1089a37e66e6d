// The keys are the fields' names, so renaming a field changes the format.

#include "runtime/export/json.h"

#include "runtime/export/spellings.h"

#include <nlohmann/json.hpp>

using Json = nlohmann::json;

template <class Enum>
  requires(!kiln::runtime::spellings<Enum>.empty())
struct nlohmann::adl_serializer<Enum> {
  static void to_json(Json &json, Enum value) { json = kiln::runtime::spelling_of(value); }
  static void from_json(const Json &json, Enum &value) {
    const std::string word = json;
    const std::optional<Enum> known = kiln::runtime::parse_spelling<Enum>(word);
    if (!known)
      throw std::invalid_argument("the word '" + word + "'");
    value = *known;
  }
};

template <>
struct nlohmann::adl_serializer<std::optional<int64_t>> {
  static void to_json(Json &json, std::optional<int64_t> value) {
    json = value ? Json(*value) : Json();
  }
  static void from_json(const Json &json, std::optional<int64_t> &value) {
    value = json.is_null() ? std::nullopt : std::optional(json.get<int64_t>());
  }
};

// A structured binding must name every field, so a new one is a compile error until it is listed.
#define KILN_JSON(Type, ...)                                                                       \
  NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Type, __VA_ARGS__)                                            \
  inline void lists_every_field(Type &whole) { [[maybe_unused]] auto &[__VA_ARGS__] = whole; }

namespace kiln::compiler {
KILN_JSON(HostExpression::Step, op, value, dim)
KILN_JSON(HostExpression, steps)
KILN_JSON(BoxAxis, step, extent, size)
KILN_JSON(Argument, kind, parameter, dim, box_rows, box_columns, swizzle_bytes, box_axes)
KILN_JSON(Entry, name, threads, shared_bytes, blocks_per_multiprocessor, arguments, cluster,
          starts_early)
KILN_JSON(TensorUse, parameter, written, needs_aligned_rows)
KILN_JSON(Manifest, planners, plan_bytes, main, tensors)
KILN_JSON(Compiled, ptx, manifest)
} // namespace kiln::compiler

namespace kiln::trace {
// Specialized kernels are not exported, so no scalar is constant.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Parameter, name, kind, dtype, extents, is_table)
} // namespace kiln::trace

namespace kiln::runtime {

KILN_JSON(ExportedKernel, name, parameters, compiled)
KILN_JSON(Recipe::Value, kind, name, source, dtype, sizes)
KILN_JSON(Recipe::Limit, amount, most, message)
KILN_JSON(Interface::Parameter, declared, file, line, is_written, is_output, is_zeroed, shape)
KILN_JSON(Interface::Check, fault, place, details)
KILN_JSON(Interface, name, fingerprint, parameters, kernels, checks)

namespace {

/// Every number is an integer, and converting any other might overflow.
Json parse_json(std::string_view text) {
  return Json::parse(text, [](int, Json::parse_event_t, const Json &value) {
    if (value.is_number_float())
      throw std::invalid_argument("a number that is no integer");
    return true;
  });
}

/// Only PTX's comments, which name source files, can hold bytes that are not UTF-8.
std::string print_json(const Json &json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json write_recipe(const Recipe &recipe) {
  Json steps = Json::array();
  for (const auto &[kernel, arguments, condition, is_planning] : recipe.steps)
    steps.push_back({{"kernel", kernel ? Json(ExportedKernel::of(*kernel)) : Json()},
                     {"arguments", arguments},
                     {"condition", condition},
                     {"is_planning", is_planning}});
  return {{"name", recipe.name},
          {"values", recipe.values},
          {"limits", recipe.limits},
          {"steps", std::move(steps)}};
}

Recipe read_recipe(const Json &json, const std::string &path, Target target) {
  Recipe recipe;
  json.at("name").get_to(recipe.name);
  json.at("values").get_to(recipe.values);
  json.at("limits").get_to(recipe.limits);
  for (const Json &given : json.at("steps")) {
    Recipe::Step &step = recipe.steps.emplace_back();
    if (const Json &kernel = given.at("kernel"); !kernel.is_null())
      step.kernel = kernel.get<ExportedKernel>().restore(path, target);
    given.at("arguments").get_to(step.arguments);
    given.at("condition").get_to(step.condition);
    given.at("is_planning").get_to(step.is_planning);
  }
  if (!is_consistent(recipe))
    refuse_damaged(path, "a recipe's numbers");
  return recipe;
}

} // namespace

std::string serialize(const compiler::Compiled &compiled) { return print_json(compiled); }

std::optional<compiler::Compiled> deserialize(std::string_view text) {
  try {
    return parse_json(text).get<compiler::Compiled>();
  } catch (const Json::exception &) {
    return std::nullopt;
  } catch (const std::invalid_argument &) {
    return std::nullopt;
  }
}

std::string serialize(const Exported &exported) {
  Json targets = Json::object();
  for (const auto &[target, recipes] : exported.targets)
    for (const Recipe &recipe : recipes)
      targets[std::string(facts_of(target).name)].push_back(write_recipe(recipe));
  return print_json({{"variant", exported.variant},
                     {"routines", exported.routines},
                     {"targets", std::move(targets)}});
}

Exported parse_export(std::string_view text, const std::string &path) {
  try {
    const Json json = parse_json(text);
    Exported exported{json.at("variant").get<std::string>()};
    json.value("routines", Json::array()).get_to(exported.routines);
    if (exported.routines.size() > 2 ||
        !std::ranges::all_of(exported.routines, [](auto &each) { return is_consistent(each); }))
      refuse_damaged(path, "a routine's numbers");
    for (const auto &[name, recipes] : json.at("targets").get_ref<const Json::object_t &>()) {
      if (const std::optional<Target> target = find_target(name))
        for (const Json &recipe : recipes)
          exported.targets[*target].push_back(read_recipe(recipe, path, *target));
      else
        exported.unknown_targets += ' ' + name;
    }
    return exported;
  } catch (const Json::exception &error) {
    refuse_damaged(path, error.what());
  } catch (const std::invalid_argument &error) {
    refuse_damaged(path, error.what());
  }
}

} // namespace kiln::runtime
