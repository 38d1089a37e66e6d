#include "values.h"

#include "support/message.h"
#include "support/words.h"

#include <kiln/saved_variant.h>

#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

namespace kiln::cli {
namespace {

[[noreturn]] void refuse(const VariantParameter &parameter, const auto &...why) {
  fail_argument("--bind ", parameter.name, ": ", why...);
}

bool holds_integers(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }

/// In the form that `--bind` takes. A table gets the shape that its rank most often has.
std::string invent(const VariantParameter &parameter, const Problem &p) {
  const int64_t length = std::max<int64_t>({1, p.q_len, p.k_len});
  if (parameter.rank == 0)
    return holds_integers(parameter.dtype) ? std::to_string((length + 3) / 4) : "1";
  const std::vector<int64_t> shapes[] = {{length},
                                         {std::max(p.batch, p.heads), length},
                                         {p.batch, p.heads, length},
                                         {1, 1, p.q_len, p.k_len}};
  std::string text;
  for (int64_t extent : shapes[parameter.rank - 1])
    text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text + (holds_integers(parameter.dtype) ? ":runs" : ":random");
}

Dims parse_shape(const VariantParameter &parameter, std::string_view text) {
  std::vector<int64_t> extents;
  for (std::string_view word : split(text, "x"))
    extents.push_back(parse_number<int64_t>(word).value_or(-1));
  if (std::ssize(extents) != parameter.rank || std::ranges::min(extents) < 0)
    refuse(parameter, "this is a table of rank ", parameter.rank,
           ", so give SHAPE:CONTENTS with as many extents, such as 2x1024:runs");
  return Dims(extents);
}

float parse_element(const VariantParameter &parameter, std::string_view word) {
  const std::optional<double> value = parse_number<double>(word);
  if (!value)
    refuse(parameter, "'", word, "' is not a number");
  if (holds_integers(parameter.dtype) &&
      (*value != std::floor(*value) || std::abs(*value) > 0x1p24))
    refuse(parameter, "'", word, "' is not a whole number from -2^24 to 2^24");
  return static_cast<float>(*value);
}

Fill read_elements(const VariantParameter &parameter, const std::string &path, int64_t count) {
  std::ifstream file(path);
  if (!file)
    refuse(parameter, "'", path, "' is not random, runs, a number or a file that can be read");
  const std::string text = (std::stringstream() << file.rdbuf()).str();
  std::vector<float> elements;
  for (std::string_view word : split(text, " \t\r\n,"))
    elements.push_back(parse_element(parameter, word));
  if (std::ssize(elements) != count)
    refuse(parameter, "the shape takes ", count, " numbers, and '", path, "' has ",
           elements.size());
  return [elements](int64_t index) { return elements[index]; };
}

Fill parse_contents(const VariantParameter &parameter, const Dims &shape, const std::string &text,
                    Values &values) {
  const int64_t row = shape[shape.size() - 1];
  if (text == "runs")
    return [row](int64_t index) { return std::floor(4.0F * (index % row) / row); };
  if (text == "random" && (holds_integers(parameter.dtype) || parameter.dtype == DType::boolean))
    return [uniform = values.uniform(), count = holds_integers(parameter.dtype) ? row : 2](
               int64_t index) { return std::floor(uniform(index) * count); };
  if (text == "random")
    return values.normal();
  if (parse_number<double>(text))
    return [value = parse_element(parameter, text)](int64_t) { return value; };
  return read_elements(parameter, text, Tensor(nullptr, parameter.dtype, shape).elements());
}

void bind_one(const VariantParameter &parameter, const std::string &text, Values &values) {
  if (parameter.rank > 0) {
    const size_t colon = text.find(':');
    const Dims shape = parse_shape(parameter, std::string_view(text).substr(0, colon));
    const std::string contents = colon == std::string::npos ? "random" : text.substr(colon + 1);
    values.add_table(parameter.name, parameter.dtype, shape,
                     parse_contents(parameter, shape, contents, values));
  } else if (const std::optional<int64_t> integer = parse_number<int64_t>(text)) {
    values.add_scalar(parameter.name, *integer);
  } else if (const std::optional<double> real = parse_number<double>(text)) {
    values.add_scalar(parameter.name, *real);
  } else {
    refuse(parameter, "this is a scalar, and '", text, "' is not a number");
  }
}

} // namespace

void bind_parameters(const Variant &variant, const Problem &problem, Values &values) {
  const auto by_rank = [&](const VariantParameter &parameter) {
    return invent(parameter, problem);
  };
  bind_parameters(parameters_of(variant), by_rank, problem, values);
}

void bind_parameters(const std::vector<VariantParameter> &parameters, const Invent &invent,
                     const Problem &problem, Values &values) {
  std::map<std::string, std::string> given;
  for (const std::string &request : problem.bindings) {
    const size_t equals = request.find('=');
    if (equals == std::string::npos)
      fail_argument("--bind takes NAME=VALUE, not '", request, "'");
    given[request.substr(0, equals)] = request.substr(equals + 1);
  }
  std::string known;
  for (const VariantParameter &parameter : parameters) {
    known += ' ' + parameter.name;
    const auto request = given.extract(parameter.name);
    const std::string text = request ? request.mapped() : invent(parameter);
    if (!request)
      values.invented += " --bind " + parameter.name + '=' + text;
    bind_one(parameter, text, values);
  }
  if (!given.empty())
    fail_argument("there is no scalar or tensor '", given.begin()->first, "' in the file; it has",
                  known.empty() ? " none" : known);
}

} // namespace kiln::cli
