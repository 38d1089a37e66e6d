// From text to a traced variant.

#include "dsl/saved_variant/operations.h"
#include "support/files.h"
#include "support/location.h"
#include "support/message.h"
#include "support/words.h"

#include <map>

namespace kiln {
namespace {

using namespace trace;
using detail::ScalarOp;

bool is(const Node &node, ScalarOp op) {
  return node.op == trace::Op::scalar && node.scalar_op == op;
}

bool is_constant(const Node &node, trace::Number value) {
  return node.op == trace::Op::constant && node.value == value;
}

bool is_clamp(const Node &node, trace::Number low, trace::Number high) {
  return is(node, ScalarOp::min) && is_constant(*node.operands[1], high) &&
         is(*node.operands[0], ScalarOp::max) && is_constant(*node.operands[0]->operands[1], low);
}

/// Shifts and `to_int` guard their operands, and a saved variant holds those guards. Where one is
/// there already this adds no second, which would change the kernel though not its results.
std::optional<Value> apply_if_guarded(kiln_op op, std::span<const Value> operands, Where where) {
  if (op == KILN_OP_TO_INT && operands.size() == 1) {
    const Node &x = *operands[0].node();
    // A clamp leaves no NaN, because `max` ignores it.
    if (is(x, ScalarOp::select) && is_constant(*x.operands[1], 0.0) &&
        is_clamp(*x.operands[2], -0x1p62, 0x1p62))
      return detail::apply(ScalarOp::to_int, {operands[0]}, where);
  }
  if (op != KILN_OP_SHIFT_LEFT && op != KILN_OP_SHIFT_RIGHT)
    return std::nullopt;
  if (operands.size() != 2 || operands[0].node()->type != operands[1].node()->type ||
      !is_clamp(*operands[1].node(), int64_t{0}, int64_t{63}))
    return std::nullopt;
  return detail::apply(static_cast<ScalarOp>(op), {operands[0], operands[1]}, where);
}

class Reader {
public:
  Reader(std::string_view text, std::string_view source) : text_(text), source_(source) {
    if (constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
        text_.starts_with(byte_order_mark))
      text_.remove_prefix(byte_order_mark.size());
  }

  Variant read() {
    read_header();
    read_statements();
    Variant variant;
    if (is_line("mask"))
      variant.mask = {[&](const Position &p) { return read_function(fields_of(p)); }, where()};
    if (is_line("score"))
      variant.score = {[&](const Float &score, const Position &p) {
                         std::vector<Value> fields = fields_of(p);
                         fields.push_back(score);
                         return read_function(fields);
                       },
                       where()};
    if (!is_line("end"))
      refuse_line("a declaration, `%NAME = ...`, `mask`, `score` or `end`, in that order");
    if (advance())
      refuse("nothing may follow `end`");
    return variant;
  }

private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    fail_argument(source_, ':', line_, ": ", parts...);
  }

  [[noreturn]] void refuse_line(std::string_view expected) const {
    if (words_.empty())
      refuse("the text stops before its `end`; save the variant again");
    refuse("expected ", expected, ", but this line begins with '", words_[0], "'");
  }

  Where where() const { return location_at(source_, line_); }
  bool is_line(std::string_view word) const { return words_.size() == 1 && words_[0] == word; }

  /// Moves to the next line with anything on it.
  bool advance() {
    for (words_.clear(); words_.empty() && !text_.empty(); ++line_) {
      const std::string_view line = take_line(text_);
      words_ = split(line.substr(0, line.find('#')));
    }
    return !words_.empty();
  }

  void read_header() {
    advance();
    const std::optional<int> version =
        words_.size() == 3 && concat(words_[0], ' ', words_[1]) == variant_tag
            ? parse_number<int>(words_[2])
            : std::nullopt;
    if (!version || *version < 1)
      refuse("this is not a saved variant, which is UTF-8 text that begins with `", variant_tag,
             ' ', variant_version, "`");
    if (*version > variant_version)
      refuse("this variant has version ", *version, ", and this Kiln reads up to version ",
             variant_version, "; update Kiln");
  }

  /// Stops at the first line that is neither a declaration nor a definition.
  void read_statements() {
    while (advance()) {
      if (words_[0] == "scalar" || words_[0] == "table")
        read_declaration();
      else if (words_[0].starts_with('%') && words_.size() >= 3 && words_[1] == "=")
        define(words_[0], read_operation());
      else
        return;
    }
  }

  Value read_function(const std::vector<Value> &fields) {
    for (size_t i = 0; i < fields.size(); ++i)
      define(field_names[i], fields[i]);
    read_statements();
    if (words_.size() != 2 || words_[0] != "return")
      refuse_line("`%NAME = OPERATION OPERAND...` or `return OPERAND`");
    const Value result = find(words_[1]);
    if (result.node()->type.kind != trace::Type::Kind::scalar)
      refuse("'", words_[1], "' is a table; return an element of it");
    std::erase_if(values_, [](const auto &entry) { return entry.second.node()->scope != 0; });
    advance();
    return result;
  }

  void read_declaration() {
    const bool is_table = words_[0] == "table";
    if (words_.size() != 3U + is_table || !words_[1].starts_with('@'))
      refuse("expected `scalar @NAME DTYPE` or `table @NAME DTYPE RANK`");
    const std::optional<DType> dtype = parse_dtype(words_[2]);
    if (!dtype)
      refuse("there is no dtype '", words_[2],
             "'; choose from bool, i32, i64, f16, bf16, f32 and f64");
    const int rank = is_table ? number<int>(words_[3], "a rank") : 0;
    if (is_table && rank == 0)
      refuse("a table has rank 1 to 4; declare a scalar");
    define(words_[1], declare({std::string(words_[1].substr(1)), *dtype, rank}, where()));
  }

  Value read_operation() const {
    const std::string_view name = words_[2];
    if (name == "bool" || name == "int" || name == "float" || name == "double")
      return read_constant();
    const std::optional<kiln_op> op = find_operation(name);
    if (!op && name != "read" && name != "contains")
      refuse("there is no operation '", name, "'");
    std::vector<Value> operands;
    for (std::string_view word : std::span(words_).subspan(3))
      operands.push_back(find(word));
    if (name == "contains" && operands.size() != 2)
      refuse("expected `contains READ VALUE`");
    if (name == "contains")
      return search_list(operands[0], operands[1], where());
    if (!op && operands.empty())
      refuse("expected `read @TABLE INDEX...`");
    if (!op)
      return read_table(operands[0], std::span(operands).subspan(1), where());
    const std::optional<Value> guarded = apply_if_guarded(*op, operands, where());
    return guarded ? *guarded : apply_operation(*op, operands, where());
  }

  Value read_constant() const {
    if (words_.size() != 4)
      refuse("expected one value after `", words_[2], "`");
    const std::string_view word = words_[3];
    if (words_[2] == "int")
      return Int(number<int64_t>(word, "an integer of 64 bits"), where());
    if (words_[2] == "float")
      return Float(number<float>(word, "an f32, such as -1.5e3 or inf"), where());
    if (words_[2] == "double")
      return Double(number<double>(word, "an f64, such as -1.5e3 or inf"), where());
    if (word != "true" && word != "false")
      refuse("'", word, "' is not true or false");
    return Bool(word == "true", where());
  }

  template <class Number>
  Number number(std::string_view word, const char *wanted) const {
    const std::optional<Number> value = parse_number<Number>(word);
    if (!value)
      refuse("'", word, "' is not ", wanted);
    return *value;
  }

  void define(std::string_view name, const Value &value) {
    if (!values_.emplace(name, value).second)
      refuse("'", name, "' is defined twice");
  }

  const Value &find(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end())
      refuse("'", name,
             "' is not defined here; an operand is an earlier %NAME or @NAME, or a field ",
             "such as q_pos");
    return found->second;
  }

  std::string_view text_; ///< What follows the current line.
  std::string_view source_;
  uint32_t line_ = 0;
  std::vector<std::string_view> words_;
  std::map<std::string_view, Value> values_;
};

} // namespace

Variant parse_variant(std::string_view text, std::string_view source) {
  return Reader(text, source).read();
}

Variant load_variant(const std::string &path) { return parse_variant(read_file(path), path); }

} // namespace kiln
