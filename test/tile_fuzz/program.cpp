#include "test/tile_fuzz/program.h"

#include <array>
#include <functional>
#include <sstream>

namespace kiln::tile_fuzz {
namespace {

#define KILN_NAME(name) #name,
constexpr std::array op_names{KILN_FUZZ_OPS(KILN_NAME)};
#undef KILN_NAME

std::ostream &operator<<(std::ostream &out, const Affine &affine) {
  out << affine.constant;
  for (const auto [variable, factor] : affine.terms) {
    out << '+' << factor << '*';
    if (const int of_loops = variable - first_of_loops; of_loops >= 0)
      out << (of_loops % 2 == 0 ? "first" : "range") << of_loops / 2;
    else
      out << std::array{"tile", "problem", "one"}[variable];
  }
  return out;
}

void list_step(std::ostream &out, const Program &program, int id, int depth) {
  const Step &step = program.steps[id];
  out << '\n' << std::string(2 * depth, ' ') << '%' << id;
  if (!is_store(step.op) && !has_body(step.op))
    out << ": " << step.shape.rows << 'x' << step.shape.columns << ' ' << name_of(step.dtype);
  out << " = " << op_names[static_cast<int>(step.op)];
  for (const int operand : step.operands)
    out << " %" << operand;
  for (const int number : step.numbers)
    out << ' ' << number;
  for (const int index : step.arrays) {
    const Array &array = program.arrays[index];
    out << " x" << index << '<' << array.slices << 'x' << array.rows << 'x' << array.columns
        << (array.declares_width ? " " : "? ") << name_of(array.dtype) << '>';
  }
  if (std::ranges::any_of(std::array{step.slice, step.row, step.column}, [](const Affine &index) {
        return index.constant != 0 || !index.terms.empty();
      }))
    out << " [" << step.slice << ", " << step.row << ", " << step.column << ']';
  if (step.steering)
    out << " steered by %" << *step.steering;
}

} // namespace

std::set<int> Program::live_steps() const {
  std::set<int> live;
  const std::function<void(int)> keep = [&](int id) {
    if (!live.insert(id).second)
      return;
    std::ranges::for_each(steps[id].operands, keep);
    if (const std::optional<int> steering = steps[id].steering)
      keep(*steering);
    for (int outer = 0; outer < std::ssize(steps); ++outer)
      if (has_body(steps[outer].op) && (std::ranges::count(steps[outer].body, id) > 0 ||
                                        std::ranges::count(steps[outer].operands, id) > 0))
        keep(outer);
  };
  const std::function<void(int)> keep_stores = [&](int id) {
    if (is_store(steps[id].op))
      keep(id);
    std::ranges::for_each(steps[id].body, keep_stores);
  };
  std::ranges::for_each(body, keep_stores);
  return live;
}

std::string Program::listing() const {
  std::ostringstream out;
  out << "work_loop of " << tiles << " tiles and " << problems << " problems, with the schedule \""
      << schedule.to_string() << '"';
  const std::set<int> live = live_steps();
  const std::function<void(int, int)> list = [&](int id, int depth) {
    if (!live.contains(id))
      return;
    list_step(out, *this, id, depth);
    if (has_body(steps[id].op))
      for (const std::vector<int> &inner : {steps[id].operands, steps[id].body})
        for (const int step : inner)
          list(step, depth + 1);
  };
  for (const int id : body)
    list(id, 1);
  return out.str();
}

} // namespace kiln::tile_fuzz
