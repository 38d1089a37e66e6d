#include "attention/float32.h"

#include "dsl/precision.h"
#include "kernels/terms.h"

namespace kiln::attention {

void add_terms(RecipeBuilder &recipe, Target target, int count,
               const std::vector<std::string> &tensors) {
  if (count == 0)
    return;
  const Schedule streaming{{"stages", 4}, {"staged_store", 1}, {"dynamic_order", 0}};
  const Kernel kernel =
      runtime::trace_for(target, "attention_terms", [&] { write_terms(count); }, streaming);
  for (const std::string &name : tensors) {
    const Sizes shape = recipe.define("terms_source", recipe[name]).shape(4);
    const auto cut = [&](const std::string &part, DType dtype, const Size &columns) {
      const ValueRef tensor = recipe.cut(dtype, {shape[0], shape[1], shape[2], columns});
      recipe.define(name + '_' + part, recipe.define("terms_" + part, tensor));
    };
    cut("high", DType::f16, shape[3]);
    if (count == 2)
      cut("low", DType::f16, shape[3]);
    cut("units", DType::f32, 1);
    recipe.launch(kernel);
  }
}

Variant precise_enough(const Variant &variant, int terms) {
  return {variant.mask, terms == 2 ? trace::with_accurate_functions(variant.score) : variant.score};
}

} // namespace kiln::attention
