#pragma once

#include "options.h"

#include <kiln/attention.h>
#include <kiln/parameter.h>
#include <kiln/saved_variant.h>

#include <cmath>
#include <deque>
#include <functional>
#include <string>
#include <vector>

namespace kiln::cli {

/// Gives the elements of a tensor from their row-major indices.
using Fill = std::function<float(int64_t)>;

/// For an output, so that what a kernel fails to write shows.
inline float poison(int64_t) { return NAN; }

/// One of f16, bf16, f32 and e4m3.
inline DType dtype_named(std::string_view name) {
  for (const DType dtype : {DType::f16, DType::f32, DType::e4m3})
    if (name == name_of(dtype))
      return dtype;
  return DType::bf16;
}

/// A problem's scalars and tensors, in one place.
struct Placed {
  std::vector<Binding> bindings;
  std::vector<Buffer> buffers;

  /// The last of that name, since a variant's parameters come first and may have any name.
  const Tensor &tensor(std::string_view name) const;
  Placed to(const Device &device) const;
};

/// The recipe for a problem's scalars and tensors. It must outlive what it places.
class Values {
public:
  explicit Values(uint64_t seed) : seed_(seed) {}

  template <class T>
  Scalar<T> scalar(const std::string &name, T value) {
    Scalar<T> scalar(name);
    add_scalar(name, (scalar = value).value);
    return scalar;
  }

  template <class T, int Rank>
  Table<T, Rank> table(const std::string &name, const Dims &shape, Fill fill) {
    add_table(name, dtype_of<T>(), shape, std::move(fill));
    return Table<T, Rank>(name);
  }

  /// For parameters that are declared already.
  void add_scalar(const std::string &name, const decltype(Binding::value) &value);
  void add_table(const std::string &name, DType dtype, const Dims &shape, Fill fill);

  /// A large tensor repeats its first million elements or so, which saves most of the time.
  void tensor(const std::string &name, DType dtype, const Dims &shape, Fill fill);

  /// The name and shape of each Table of floats so far.
  std::vector<std::pair<std::string, Dims>> float_tables() const;

  /// Each call gives another sequence of random numbers.
  Fill uniform();
  Fill normal();

  Placed on_host() const;
  /// With no memory behind the tensors, which is enough to compile.
  Placed shapes_only() const;

  /// The `--bind` options that would give the values that were invented.
  std::string invented;

private:
  struct Recipe {
    std::string name;
    DType dtype;
    Dims shape;
    Fill fill;
    bool is_table = false;
  };

  uint64_t seed_;
  std::deque<std::string> scalar_names_;
  std::vector<Binding> scalars_;
  std::deque<Recipe> tensors_;
};

/// The problem's saved variant, masks and score functions together. Adds the scalars and tables
/// they read to `values`.
Variant make_variant(const Problem &problem, Values &values);
/// Adds a value for each scalar and table of a saved variant: that of `--bind`, or an invented one.
void bind_parameters(const Variant &variant, const Problem &problem, Values &values);
/// Gives a value in the form that `--bind` takes.
using Invent = std::function<std::string(const VariantParameter &)>;
void bind_parameters(const std::vector<VariantParameter> &parameters, const Invent &invent,
                     const Problem &problem, Values &values);

/// The tensors of a forward call: plain, packed or paged. `kv_heads` and `v_dim` must be filled in.
void add_attention_tensors(const Problem &problem, Values &values);
AttentionArguments attention_arguments(const Problem &problem, const Placed &placed);

} // namespace kiln::cli
