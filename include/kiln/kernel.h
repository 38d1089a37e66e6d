#pragma once

#include <kiln/api.h>
#include <kiln/bindings.h>
#include <kiln/schedule.h>
#include <kiln/tensor.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// The program after one stage of the compiler.
struct Stage {
  /// "sequential", a pass's name, "scheduled", "remarks", "nvvm", "llvm" or "ptx".
  std::string name;
  std::string extension; ///< "mlir", "txt", "ll" or "ptx".
  std::string text;
};

/// Which tiles a mask leaves visible, and for a serving call how its work is divided, in the memory
/// of the device that made it. Every launch plans for itself; keep a Plan to share that work among
/// launches with the same lengths, scalars and table contents, such as a model's layers. It is a
/// snapshot: it does not follow later changes to a table. Copies share the memory, and any stream
/// or graph may use it.
class KILN_API Plan {
public:
  /// 0 for a call that needs no planning.
  size_t bytes() const;

  struct State;

private:
  friend class Kernel;
  explicit Plan(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

/// A traced tile program (see <kiln/tile.h>) and its schedule. It compiles when it is first needed
/// for a target. Any thread may use it, and copies share the compiled code.
class KILN_API Kernel {
public:
  /// Calls `body` once, to trace it. The parameters are the scalars, tables and tensors it uses.
  Kernel(std::string_view name, const std::function<void()> &body, const Schedule &schedule = {});

  /// Runs on the device that holds the tensors: queued on `stream` on a GPU, to its end on the
  /// emulator. Outputs must not overlap inputs.
  void launch(const Bindings &bindings, Stream stream = nullptr) const;

  Plan plan(const Bindings &bindings, Stream stream = nullptr) const;
  /// Launches without planning. A plan made for other shapes, or for other values of the scalars
  /// that it depends on, is an error.
  void launch(const Plan &plan, const Bindings &bindings, Stream stream = nullptr) const;

  /// Compiles ahead of the first launch, or finds the result in a cache, and returns the PTX. It is
  /// for KILN_TARGET, or else for the target of `Device::best()`. A kernel that Attention or Gemm
  /// gave is only ever for the target of its arguments. The result stays in memory for good.
  const std::string &compile() const;
  /// Runs the compiler, whatever the caches hold, and returns every stage in order.
  std::vector<Stage> stages() const;

  /// This kernel with the shapes and scalars of `bindings` as constants. It refuses any others.
  Kernel specialize(const Bindings &bindings) const;
  /// Whether `bindings` agree with every constant shape and scalar. For Kiln's own use.
  bool is_specialized_for(const Bindings &bindings) const;

  const Schedule &schedule() const;

  struct State;

private:
  explicit Kernel(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

/// From now on, in every thread, launches leave `count` multiprocessors to other kernels, such as
/// those of communication. They always use at least one. Returns the previous count.
KILN_API int reserve_multiprocessors(int count);

} // namespace kiln
