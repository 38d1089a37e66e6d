#pragma once

// The words that files have for an enumeration's values, in the enumeration's order. A released
// word never changes.

#include "runtime/recipes/recipe.h"
#include "support/words.h"

namespace kiln::runtime {

template <class Enum>
inline constexpr std::string_view spellings;

template <>
inline constexpr std::string_view spellings<DType> = "bool i32 i64 f16 bf16 f32 e4m3 f64 i8";
template <>
inline constexpr std::string_view spellings<trace::Parameter::Kind> = "scalar tensor";
template <>
inline constexpr std::string_view spellings<HostExpression::Op> =
    "constant scalar extent add subtract multiply floor_divide min max";
template <>
inline constexpr std::string_view spellings<compiler::Argument::Kind> =
    "scalar address extent stride tensor_map loadable counter plan cut_tensor_map faults";
template <>
inline constexpr std::string_view spellings<Recipe::Value::Kind> =
    "input number cut workspace transposed resized reshaped plan_cut";

template <class Enum>
std::string_view spelling_of(Enum value) {
  return split(spellings<Enum>).at(static_cast<size_t>(value));
}

template <class Enum>
std::optional<Enum> parse_spelling(std::string_view word, std::string_view all = spellings<Enum>) {
  const std::vector<std::string_view> words = split(all);
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? std::nullopt : std::optional(Enum(found - words.begin()));
}

} // namespace kiln::runtime
