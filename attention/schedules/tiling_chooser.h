#pragma once

// Chooses a call's order of tokens and width of tiles from its mask, by counting tiles (see
// survey/tilings.h). Counts are shared among calls whose lengths and scalars are about the same,
// but are taken at rounded values, so that no choice depends on which call came first.

#include "attention/recipe_book.h"
#include "attention/survey/tilings.h"
#include "kernels/forward/kernels.h"

#include <kiln/attention.h>

namespace kiln::attention {

/// Any thread may use it.
class TilingChooser {
public:
  /// The variant must outlive it.
  TilingChooser(const Variant &variant, const AttentionOptions &options);

  /// A call whose mask has an unbound scalar keeps the usual tiling.
  kernels::MaskTiling for_forward(const Place &place, const kernels::ShapeClass &shape,
                                  const AttentionArguments &call, const Bindings &bindings);
  kernels::MaskTiling for_backward(const Place &place, const AttentionArguments &call,
                                   const GradientArguments &gradients, const Bindings &bindings);

private:
  /// All that a choice depends on.
  struct Question {
    Target target;
    kernels::Side kept;
    int dim; ///< The larger head dim.
    int64_t batch, heads, length;
    std::vector<int64_t> scalars; ///< A float is given by its bits as a double.

    auto operator<=>(const Question &) const = default;
  };

  kernels::MaskTiling choose(const Place &place, kernels::Side kept, const AttentionArguments &call,
                             const Bindings &bindings);
  kernels::MaskTiling answer(const Question &question);
  const Tilings &count(Question question);
  TiledPairs pairs_of(const Question &question) const;
  std::vector<Binding> bindings_of(const Question &question) const;

  const Variant &variant_;
  std::array<std::optional<int>, 2> named_orders_; ///< Of the forward, and of the backward.
  std::vector<int64_t> divisors_;
  std::vector<const trace::Parameter *> scalars_, tables_;
  bool follows_batch_ = false, follows_head_ = false;
  bool streams_scores_ = false;

  Mutex mutex_;      ///< Guards the rest.
  Question asked_{}; ///< It keeps its memory, so that a known call allocates none.
  std::map<Question, kernels::MaskTiling> answers_;
  std::map<std::pair<Question, std::vector<int64_t>>, Tilings> counts_;
};

} // namespace kiln::attention
