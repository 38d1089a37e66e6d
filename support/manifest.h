#pragma once

// What the runtime must know to launch compiled PTX. This header needs no LLVM.
//
// "Parameter" is an index into the traced kernel's parameters: the scalars and tensors that a
// caller binds. "Argument" is one `.param` of a PTX entry, which the runtime derives from them.

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::compiler {

/// An integer that the host computes from a launch's parameters, in postfix order.
struct HostExpression {
  enum class Op { constant, scalar, extent, add, subtract, multiply, floor_divide, min, max };
  struct Step {
    Op op = Op::constant;
    int64_t value = 0; ///< The constant, or the parameter of `scalar` and `extent`.
    int dim = 0;       ///< For `extent`.
  };
  std::vector<Step> steps; ///< Empty means 0. A zero divisor gives 0.
};

constexpr int64_t cut_extent = int64_t{1} << 30;
constexpr int64_t cut_strides[] = {16, 16 * cut_extent};

/// The state of a fault record is one of these, or the code of the fault whose details it holds.
constexpr int64_t no_fault = 0, fault_in_flux = 1;
constexpr size_t fault_details = 7;

/// One axis of a grid of rows, along which a tensor map's box extends.
struct BoxAxis {
  int64_t step = 1;   ///< The rows from one point to the next.
  int64_t extent = 0; ///< 0 stands for as many steps as the tensor's rows hold.
  int size = 1;       ///< The box's.

  bool operator==(const BoxAxis &) const = default;
};

/// A tensor whose map has BoxAxes spans no more than this many bytes.
constexpr int64_t box_reach = cut_extent * cut_strides[0];

struct Argument {
  enum class Kind {
    scalar,     ///< The parameter's value: i32, i64, f32 or f64.
    address,    ///< The tensor's first element.
    extent,     ///< i32: the tensor's extent along `dim`.
    stride,     ///< i64: the tensor's stride along `dim`, in elements.
    tensor_map, ///< 128 bytes: a TMA view of the whole tensor.
    loadable,   ///< i32: 1 if TMA can read the tensor; if 0, its `tensor_map` is never used.
    counter,    ///< The address of a u32 that is zero at launch and that the kernel leaves zero.
    plan,       ///< The address of `Manifest::plan_bytes` bytes, aligned to 256.
    /// A `tensor_map` that can end at any row of any matrix. Past the columns, it has `cut_extent`
    /// rows, and two dimensions of that extent whose strides are `cut_strides`. Those add any
    /// offset modulo 2^64, which the kernel chooses so that the map's last row is the one it wants.
    cut_tensor_map,
    /// The address of the device's fault record: a 64-bit state, and `fault_details` more words.
    faults,
  };
  Kind kind = Kind::scalar;
  int parameter = 0;
  int dim = 0;
  /// For `tensor_map`: the box over the tensor's last two dimensions; it is 1 along the others.
  int box_rows = 0;
  int box_columns = 0;
  int swizzle_bytes = 0;
  /// If a `tensor_map` has these, they follow its columns, fastest first. Its only other dimension
  /// has `cut_extent` steps of `cut_strides[0]`, which the kernel takes to reach the grid.
  std::vector<BoxAxis> box_axes = {};

  bool is_tensor_map() const { return kind == Kind::tensor_map || kind == Kind::cut_tensor_map; }
  bool operator==(const Argument &) const = default;
};

/// One PTX entry. Every entry loops over its work, so any number of blocks is correct; the
/// runtime launches `blocks_per_multiprocessor` for each multiprocessor, or as many as fit its
/// shared memory, in whole clusters.
struct Entry {
  std::string name;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_multiprocessor = 1;
  std::vector<Argument> arguments;
  int cluster = 1; ///< Blocks per cluster.
  /// It waits for the stream's earlier kernels itself, so it may be started before they end.
  bool starts_early = false;
};

/// How the code reaches one tensor parameter, and so what the runtime must check of it.
struct TensorUse {
  int parameter = 0;
  bool written = false;
  /// The last dimension is dense, and the address and every other stride are multiples of 16 bytes.
  bool needs_aligned_rows = false;
};

struct Manifest {
  /// Run in order before `main`, to fill the plan. Empty when the kernel needs no plan. A caller
  /// that keeps a plan runs these once and `main` many times.
  std::vector<Entry> planners;
  HostExpression plan_bytes;
  Entry main;
  std::vector<TensorUse> tensors;
};

/// Every extent of a tensor parameter is at most this, so that positions and their differences fit
/// 32 bits.
constexpr int64_t max_extent = (int64_t{1} << 30) - 1024;

} // namespace kiln::compiler
