#include "capi/handles.h"

using namespace kiln;
using namespace kiln::c_api;

HeldVariant::HeldVariant(const Variant &variant)
    : variant(variant), text(to_text(variant)), parameters(parameters_of(variant)) {
  for (const auto &[name, dtype, rank] : parameters)
    c_parameters.push_back(
        {name.c_str(), static_cast<kiln_dtype>(std::ranges::find(dtypes, dtype) - dtypes.begin()),
         rank});
}

kiln_status kiln_variant_destroy(kiln_variant *variant) {
  return Variants::destroy(variant, "variant");
}

kiln_status kiln_variant_save(const kiln_variant *variant, const char *path) {
  return guarded(
      [&] { save_variant(Variants::get(variant, "variant")->variant, not_null(path, "path")); });
}

kiln_status kiln_variant_load(const char *path, kiln_variant **result) {
  return produce(result, [&] { return hold(load_variant(not_null(path, "path"))); });
}

kiln_status kiln_variant_text(const kiln_variant *variant, const char **result) {
  return produce(result, [&] { return Variants::get(variant, "variant")->text.c_str(); });
}

kiln_status kiln_variant_parse(const char *text, kiln_variant **result) {
  return produce(result, [&] { return hold(parse_variant(not_null(text, "text"))); });
}

kiln_status kiln_variant_parameters(const kiln_variant *variant, const kiln_parameter **result,
                                    size_t *count) {
  return produce(result, [&] {
    const auto held = Variants::get(variant, "variant");
    *not_null(count, "count") = held->c_parameters.size();
    return held->c_parameters.data();
  });
}
