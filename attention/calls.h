#pragma once

#include "attention/backward_recipe.h"
#include "attention/bounds/blocks.h"
#include "attention/export/loaded_file.h"
#include "attention/forward_recipe.h"
#include "attention/schedules/tiling_chooser.h"

namespace kiln::attention {

/// The values of a TracedDropout's parameters.
std::array<Binding, 5> dropout_bindings(const Dropout &dropout);

/// One variant's calls. Each is checked, finds the recipe of its class, and runs it. Attention
/// and each part of a Cascade have one, and any thread may use it.
class AttentionCalls {
public:
  /// With a `file`, all recipes come from there. A cascade's parts have a `prefix` to their names.
  AttentionCalls(const Variant &variant, const AttentionOptions &options,
                 std::shared_ptr<const LoadedFile> file = nullptr, std::string prefix = "");

  const Variant &variant() const { return variant_; }

  /// `plan` may be null. A cascade's part also writes what rounding took from each LSE.
  void forward(const AttentionArguments &arguments, const Bindings &bindings, Stream stream,
               const Plan *plan = nullptr, const std::optional<Tensor> &lse_remainder = {});
  void backward(const AttentionArguments &arguments, const GradientArguments &gradients,
                const Bindings &bindings, Stream stream);

  /// These two give `use` the Run of a call that has been validated.
  template <class Use>
  auto with_forward(const Place &place, const AttentionArguments &arguments,
                    const Bindings &bindings, Stream stream, const Suspects *suspects,
                    const Use &use, const std::optional<Tensor> &lse_remainder = {});
  template <class Use>
  auto with_backward(const Place &place, const AttentionArguments &arguments,
                     const GradientArguments &gradients, const Bindings &bindings, Stream stream,
                     bool may_omit_dq_sums, const Division &division, const Use &use);
  Division divide(const Place &place, const AttentionArguments &arguments,
                  const Bindings &bindings) const;
  std::vector<Kernel> backward_kernels(const Place &place, const AttentionArguments &arguments,
                                       const GradientArguments &gradients,
                                       const Bindings &bindings);

private:
  class Inputs;

  /// The tables' names are joined in a string whose memory, for a search, is on the stack.
  using BackwardKey = std::tuple<BackwardShape, int, BackwardForm, std::pmr::string>;

  /// An exported recipe already suits any call, and a list's hidden keys are never loaded.
  int block_for(const AttentionArguments &arguments) const {
    return file_ || arguments.indices ? 0 : blocks_.size_for(arguments);
  }

  Recipe make_forward(const Destination &destination, const Inputs &inputs, ShapeClass shape,
                      const Suspects *suspects) const;
  Recipe make_backward(const Destination &destination, const Inputs &inputs, const BackwardKey &key,
                       std::span<const Binding> tables) const;

  const Variant variant_;
  const AttentionOptions options_;
  const std::shared_ptr<const LoadedFile> file_;
  const std::string prefix_;
  const MaskBlocks blocks_{variant_.mask};
  const WorkModel work_{variant_.mask};
  TableChecks tables_{variant_};
  TilingChooser tilings_{variant_, options_};
  RecipeBook<std::pair<ShapeClass, const Suspects *>> forwards_;
  RecipeBook<BackwardKey> backwards_;
};

} // namespace kiln::attention
