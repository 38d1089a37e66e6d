#pragma once

// Your own kernels as calls that any host can make: C++, C, Python and the `kiln` program.
// docs/reference/routines.md is the manual.

#include <kiln/kernel.h>
#include <kiln/loops.h>

#include <map>
#include <optional>
#include <set>

namespace kiln {

struct RoutineParts;

/// Something that a routine's caller binds by name.
struct RoutineParameter {
  enum class Role {
    input,
    output,   ///< The routine knows its shape, so a host can allocate it.
    in_place, ///< Any other tensor that a kernel writes.
  };
  std::string name;
  Role role = Role::input;
  DType dtype = DType::f32;
  Dims extents; ///< Each is fixed or `dynamic`. A scalar has none.
  bool is_table = false;
  /// The declared shape, if any, with each size in postfix order: "@x.0 63 add 64 floor_divide". A
  /// word is an integer, @SCALAR, @TENSOR.DIMENSION, or one of `add`, `subtract`, `multiply`,
  /// `floor_divide`, `min` and `max`. A zero divisor gives 0.
  std::vector<std::string> shape;
};

/// How to get a routine from a C++ file.
struct SourceOptions {
  std::string name; ///< The function that KILN_ROUTINE names, if there are several.
  std::vector<std::string> constants; ///< Each is "NAME=VALUE".
  /// Changes to the kernels' schedules: "stages=3" for all, or "first:stages=3;second:lag=1".
  std::string schedule;
  std::vector<std::string> flags; ///< For the C++ compiler, such as -I and -D.
};

/// Kernels that run in order, and the shapes of their tensors. Parameters of one name are the same
/// in all of them. Any thread may use it, and copies share the compiled code.
class KILN_API Routine {
public:
  Routine(std::string_view name, const RoutineParts &parts, Where where = Where::current());
  /// One kernel, whose caller brings every tensor.
  Routine(const Kernel &kernel, Where where = Where::current());

  /// Loads a file that `export_to` wrote, or a C++ file, which is known by its extension. Unless
  /// the disk cache has the result, a C++ file is built by $CXX, or else `c++`, and run in another
  /// process.
  static Routine load(const std::string &path, const SourceOptions &options = {});

  /// As `Kernel::launch`. The bindings must include the outputs.
  void launch(const Bindings &bindings, Stream stream = nullptr) const;
  /// The declared shape of a tensor, for these inputs. Their data may be null.
  Dims shape_of(std::string_view tensor, const Bindings &bindings) const;

  /// Writes the routine and its backward to one file, which runs with no compiler. With no
  /// `targets`, it is for KILN_TARGET, or else for the target of `Device::best()`.
  void export_to(const std::string &path, const std::vector<std::string> &targets = {}) const;

  const std::string &name() const;
  const std::vector<RoutineParameter> &parameters() const;
  const std::optional<Routine> &backward() const;
  /// In the order of their launches.
  const std::vector<std::string> &kernel_names() const;
  /// As `Kernel::stages`, for the kernel at that index, with one more stage, "report", at the end.
  std::vector<Stage> stages(size_t kernel) const;
  /// For each kernel: its threads, registers and shared memory, and the compiler's remarks by
  /// source line. Like `stages`, it is for KILN_TARGET, or else for the target of `Device::best()`.
  std::string report() const;

  class State;

private:
  explicit Routine(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

/// What an output or a temporary holds before the first kernel. One that its first kernel adds to
/// always starts as zeros.
enum class Contents { any, zeros };

/// A Global or a Table, and its shape. A size may use integer Scalars and the inputs' extents.
struct Shaped {
  template <class Declared>
    requires std::assignable_from<Binding &, decltype(std::declval<const Declared &>() = Tensor())>
  Shaped(const Declared &tensor, std::vector<Int> shape, Contents contents = Contents::any,
         Where where = Where::current())
      : name((tensor = Tensor()).name), shape(std::move(shape)), contents(contents), where(where) {}

  std::string name;
  std::vector<Int> shape;
  Contents contents;
  Where where;
};

/// A condition on sizes, without which a call is refused.
struct Requirement {
  Requirement(const Bool &holds, std::string message, Where where = Where::current())
      : holds(holds), message(std::move(message)), where(where) {}

  Bool holds;
  std::string message;
  Where where;
};

struct RoutineParts {
  /// Each call must have these shapes. A Scalar that is a whole size here takes its value from the
  /// first tensor that has it, and callers do not bind it.
  std::vector<Shaped> inputs = {};
  std::vector<Shaped> outputs = {};
  /// These pass from kernel to kernel, in memory that Kiln finds for each call.
  std::vector<Shaped> temporaries = {};
  std::vector<Requirement> requirements = {};
  std::vector<Kernel> kernels = {};
  /// The backward routine may read any parameter of this routine, and the gradient `dNAME` of any
  /// output `NAME`. Its outputs are the gradients of inputs, named likewise.
  std::optional<Routine> backward = {};
};

/// The values that a host chose as it loaded a C++ file, such as widths and dtypes. Each function
/// throws ErrorKind::argument if the value is of another kind, or missing with no `fallback`.
class KILN_API Constants {
public:
  /// Each is "NAME=VALUE".
  explicit Constants(const std::vector<std::string> &settings = {});

  int integer(std::string_view name, std::optional<int> fallback = {},
              Where where = Where::current()) const;
  double real(std::string_view name, std::optional<double> fallback = {},
              Where where = Where::current()) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {},
              Where where = Where::current()) const;

private:
  friend struct ConstantsAccess;
  std::map<std::string, std::string, std::less<>> values_;
  mutable std::set<std::string> asked_;
};

namespace detail {

KILN_API void publish(const char *name, std::function<Routine(const Constants &)> make);

template <class Result, class... Arguments>
bool publish(const char *name, Result (*make)(Arguments...)) {
  publish(name, [make](const Constants &constants) -> Routine {
    if constexpr (sizeof...(Arguments) == 0)
      return make();
    else
      return make(constants);
  });
  return true;
}

/// The `main` of the program that `Routine::load` builds from a C++ file.
KILN_API int answer_host(int count, char **arguments);

} // namespace detail
} // namespace kiln

/// Lets hosts load `function` from this file. It returns a Routine or a Kernel, and takes nothing
/// or a `const Constants &`.
#define KILN_ROUTINE(function)                                                                     \
  [[maybe_unused]] static const bool kiln_publishes_##function =                                   \
      ::kiln::detail::publish(#function, function)
