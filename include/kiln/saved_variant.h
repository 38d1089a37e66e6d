#pragma once

// Variants as text, which every later release can read. docs/reference/files.md has the format.

#include <kiln/dtype.h>
#include <kiln/variant.h>

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

KILN_API std::string to_text(const Variant &variant);
/// The result compiles to the same kernels as the original. `source` names the text in errors.
KILN_API Variant parse_variant(std::string_view text, std::string_view source = "variant");

KILN_API void save_variant(const Variant &variant, const std::string &path);
KILN_API Variant load_variant(const std::string &path);

/// A Scalar or a Table. Bind it by name, as in `Binding{"window", int64_t{1024}}`.
struct VariantParameter {
  std::string name;
  DType dtype;
  int rank; ///< 0 for a Scalar.
};

/// Those that the variant reads, in the order of their first use.
KILN_API std::vector<VariantParameter> parameters_of(const Variant &variant);

} // namespace kiln
