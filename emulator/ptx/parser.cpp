#include "emulator/ptx/lexer.h"
#include "emulator/ptx/syntax.h"
#include "emulator/ptx/type.h"
#include "emulator/text.h"

#include <kiln/error.h>

#include <algorithm>
#include <bit>
#include <charconv>

namespace kiln::emulator::ptx {
namespace {

bool is_number(std::string_view text) { return !text.empty() && text[0] >= '0' && text[0] <= '9'; }

bool is_variable_space(std::string_view text) {
  return text == ".shared" || text == ".local" || text == ".global" || text == ".const";
}

class Parser {
public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

  Module parse_module() {
    while (!peek().empty()) {
      if (accept(".version") || accept(".target") || accept(".address_size"))
        skip_line();
      else if (accept(".file"))
        parse_file();
      else if (accept(".section"))
        skip_past("}");
      else if (accept(".pragma"))
        skip_past(";");
      else if (accept(".entry"))
        module_.entries.push_back(parse_entry());
      else if (is_variable_space(peek()))
        module_.variables.push_back(parse_variable_statement());
      else if (!accept(".visible") && !accept(".extern") && !accept(".weak"))
        fail("a kernel or a variable");
    }
    return std::move(module_);
  }

private:
  std::string_view peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)].text;
  }
  int line() const { return tokens_[position_].line; }

  [[noreturn]] void fail(std::string_view expected) const {
    reject(line(), peek().empty() ? concat("expected ", expected, " before the end")
                                  : concat("expected ", expected, " but found `", peek(), "`"));
  }

  std::string_view next() {
    if (peek().empty())
      fail("more");
    return tokens_[position_++].text;
  }

  bool accept(std::string_view text) {
    const bool found = peek() == text;
    position_ += found ? 1 : 0;
    return found;
  }

  void expect(std::string_view text) {
    if (!accept(text))
      fail(concat("`", text, "`"));
  }

  void skip_line() {
    const int current = tokens_[position_ - 1].line;
    while (line() == current && !peek().empty())
      next();
  }

  void skip_past(std::string_view text) {
    while (!accept(text))
      next();
  }

  template <class T, class... Base>
  T convert(std::string_view digits, Base... base) {
    T value{};
    const auto result = std::from_chars(digits.begin(), digits.end(), value, base...);
    if (result.ec != std::errc() || result.ptr != digits.end())
      fail("a number");
    next();
    return value;
  }

  Term parse_number() {
    const bool negative = accept("-");
    std::string_view text = peek();
    if (text.ends_with('U'))
      text.remove_suffix(1);
    const auto prefixed = [&](std::string_view letters) {
      return text.size() > 2 && text[0] == '0' && letters.find(text[1]) != std::string_view::npos;
    };
    if (prefixed("fF")) {
      const uint32_t sign = negative ? 1U << 31 : 0;
      return {.kind = Term::Kind::bits, .value = convert<uint32_t>(text.substr(2), 16) ^ sign};
    }
    if (prefixed("dD") || text.find('.') != std::string_view::npos) {
      const double real = prefixed("dD")
                              ? std::bit_cast<double>(convert<uint64_t>(text.substr(2), 16))
                              : convert<double>(text);
      return {.kind = Term::Kind::real, .value = std::bit_cast<uint64_t>(negative ? -real : real)};
    }
    uint64_t value = 0;
    if (prefixed("xXbB"))
      value = convert<uint64_t>(text.substr(2), prefixed("xX") ? 16 : 2);
    else
      value = convert<uint64_t>(text, text.starts_with('0') ? 8 : 10);
    return {.kind = Term::Kind::bits, .value = negative ? -value : value};
  }

  uint64_t parse_integer() { return parse_number().value; }

  std::vector<Term> parse_terms(std::string_view close) {
    std::vector<Term> terms;
    while (!accept(close)) {
      if (!terms.empty())
        expect(",");
      terms.push_back(parse_term());
    }
    return terms;
  }

  Term parse_term() {
    if (accept("{"))
      return {.kind = Term::Kind::vector, .items = parse_terms("}")};
    if (accept("["))
      return {.kind = Term::Kind::address, .items = parse_terms("]")};
    Term term;
    if (is_number(peek()) || peek() == "-") {
      term = parse_number();
    } else {
      term.negated = accept("!");
      term.name = next();
    }
    while (accept("+") || peek() == "-")
      term.value += parse_integer();
    if (accept("|"))
      return {.kind = Term::Kind::pair, .items = {term, parse_term()}};
    return term;
  }

  void parse_file() {
    const int index = static_cast<int>(parse_integer());
    if (!peek().starts_with('"'))
      fail("a file name");
    // A folder may come first, as a string of its own.
    while (peek().starts_with('"')) {
      const std::string_view quoted = next();
      module_.files[index] = quoted.substr(1, quoted.size() - 2);
    }
    skip_line();
  }

  SourceLine parse_source_line() {
    const SourceLine source{.file = static_cast<int>(parse_integer()),
                            .line = static_cast<int>(parse_integer())};
    parse_integer(); // The column.
    return source;
  }

  void parse_loc() {
    origin_ = {.source = parse_source_line()};
    while (accept(",")) {
      if (next() == "inlined_at")
        origin_.inlined_at = parse_source_line();
      else
        parse_term();
    }
  }

  Variable parse_variable() {
    Variable variable{.space = next()};
    bool describes_pointee = false;
    while (peek().starts_with('.')) {
      const std::string_view word = next();
      describes_pointee |= word.starts_with(".ptr");
      if (word.ends_with(".align")) {
        const uint64_t alignment = parse_integer();
        variable.alignment = describes_pointee ? variable.alignment : alignment;
      } else if (const std::optional<Type> type = parse_type(word.substr(1))) {
        variable.element_bytes = type->bytes();
      } else if (!describes_pointee) {
        reject(line(), concat("`", word, "` is not supported on a variable"));
      }
    }
    if (variable.element_bytes == 0)
      fail("a type");
    variable.alignment = std::max(variable.alignment, variable.element_bytes);
    variable.name = next();
    while (accept("[")) {
      variable.elements *= peek() == "]" ? 0 : parse_integer();
      expect("]");
    }
    return variable;
  }

  Variable parse_variable_statement() {
    Variable variable = parse_variable();
    if (accept("=")) {
      const Term value = parse_term();
      for (const Term &item : value.kind == Term::Kind::vector ? value.items : std::vector{value}) {
        if (item.kind != Term::Kind::bits)
          reject(line(), "an initializer must be a flat list of bit patterns");
        variable.initializer.push_back(item.value);
      }
      variable.elements = std::max<uint64_t>(variable.elements, variable.initializer.size());
    }
    expect(";");
    return variable;
  }

  void parse_registers(Scope &scope) {
    const std::string_view type = next().substr(1);
    for (bool more = true; more; more = accept(",")) {
      RegisterDeclaration &declaration = scope.registers[next()];
      declaration.type = type;
      if (accept("<")) {
        declaration.count = parse_integer();
        expect(">");
      }
    }
    expect(";");
  }

  Statement parse_statement(size_t scope) {
    Statement statement{.scope = scope, .origin = origin_};
    const std::string_view first = peek();
    statement.origin.ptx_line = line();
    if (accept("@")) {
      const bool negated = accept("!");
      statement.guard = Term{.name = next(), .negated = negated};
    }
    statement.opcode = next();
    statement.operands = parse_terms(";");
    statement.origin.text = {first.begin(), tokens_[position_ - 1].text.begin()};
    return statement;
  }

  void parse_scope(Entry &entry, size_t parent) {
    const size_t scope = entry.scopes.size();
    entry.scopes.push_back({.parent = parent});
    while (!accept("}")) {
      if (accept("{")) {
        parse_scope(entry, scope);
      } else if (accept(".reg")) {
        parse_registers(entry.scopes[scope]);
      } else if (peek().starts_with(".reg.")) { // Inline assembly often leaves out the space.
        tokens_[position_].text.remove_prefix(std::string_view(".reg").size());
        parse_registers(entry.scopes[scope]);
      } else if (accept(".loc")) {
        parse_loc();
      } else if (accept(".pragma")) {
        skip_past(";");
      } else if (is_variable_space(peek())) {
        entry.variables.push_back(parse_variable_statement());
      } else if (peek(1) == ":") {
        const auto target = static_cast<uint32_t>(entry.statements.size());
        if (!entry.scopes[scope].labels.emplace(peek(), target).second)
          fail("a new label");
        skip_past(":");
      } else if (peek().starts_with('.')) {
        fail("an instruction");
      } else if (!accept(";")) {
        entry.statements.push_back(parse_statement(scope));
      }
    }
  }

  Entry parse_entry() {
    Entry entry{.name = next()};
    if (accept("(")) {
      while (!accept(")")) {
        if (!entry.variables.empty())
          expect(",");
        entry.variables.push_back(parse_variable());
      }
    }
    while (peek().starts_with('.')) {
      std::vector<uint64_t> &values = entry.directives[next()];
      while (is_number(peek()) || accept(","))
        values.push_back(parse_integer());
    }
    expect("{");
    origin_ = {};
    parse_scope(entry, 0);
    return entry;
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  Origin origin_; ///< As of the last `.loc`.
  Module module_;
};

} // namespace

Module parse(std::string_view text) { return Parser(text).parse_module(); }

void reject(int line, std::string_view reason) {
  throw Error(ErrorKind::device, concat("the emulator cannot load PTX line ", line, ": ", reason));
}

} // namespace kiln::emulator::ptx
