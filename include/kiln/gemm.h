#pragma once

#include <kiln/bindings.h>
#include <kiln/function.h>
#include <kiln/kernel.h>
#include <kiln/parameter.h>
#include <kiln/schedule.h>
#include <kiln/tensor.h>

#include <memory>

namespace kiln {

/// Gives an element of the output from its f32 sum, its row and its column.
using Epilogue = Function<Float(Float, Int, Int)>;

/// All f16 or all bf16, with any strides that keep each row dense and aligned to 16 bytes. If n is
/// not a multiple of 8, `out` is written more slowly and may have any strides.
struct KILN_API GemmArguments {
  Tensor a;   ///< [m, k]
  Tensor b;   ///< [n, k], as a linear layer stores its weights.
  Tensor out; ///< [m, n]

  /// Throws ErrorKind::argument unless the shapes and dtypes fit together. For Kiln's own use.
  void validate() const;
};

/// out = epilogue(a b^T). Any thread may use it, and copies share the kernels.
class KILN_API Gemm {
public:
  /// `schedule` overrides the default, option by option.
  explicit Gemm(const Epilogue &epilogue = {}, const Schedule &schedule = {});

  /// `bindings` give values to the Scalars and Tables that the epilogue reads.
  void run(const GemmArguments &arguments, const Bindings &bindings = {},
           Stream stream = nullptr) const;

  /// The kernel that `run` would launch, to compile ahead or to inspect. The tensors' data may be
  /// null, which stands for KILN_TARGET or else `Device::best()`.
  const Kernel &kernel(const GemmArguments &arguments) const;

  const Epilogue &epilogue() const { return epilogue_; }

private:
  class Kernels;
  Epilogue epilogue_;
  std::shared_ptr<Kernels> kernels_;
};

} // namespace kiln
