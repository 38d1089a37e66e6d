#include "compiler/analysis/LinearForm.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln::compiler {

LinearForm &LinearForm::add(const LinearForm &other, int64_t factor) {
  constant += factor * other.constant;
  for (auto [term, coefficient] : other.terms)
    terms[term] += factor * coefficient;
  terms.remove_if([](const auto &entry) { return entry.second == 0; });
  return *this;
}

LinearForm Linearizer::get(Value value) {
  if (auto found = cache.find(value); found != cache.end())
    return found->second;
  std::optional<LinearForm> form;
  if (Operation *op = value.getDefiningOp())
    form = expand(op);
  if (!form || !isExact(*form, value.getType().getIntOrFloatBitWidth()))
    form.emplace().terms[value] = 1;
  return cache[value] = *form;
}

std::optional<LinearForm> Linearizer::expand(Operation *op) {
  APInt constant;
  if (matchPattern(op, m_ConstantInt(&constant)))
    return LinearForm{{}, constant.getSExtValue()};
  if (isa<arith::ExtSIOp, arith::TruncIOp>(op) && !op->getOperand(0).getType().isInteger(1))
    return get(op->getOperand(0));
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return get(op->getOperand(0)).add(get(op->getOperand(1)), isa<arith::AddIOp>(op) ? 1 : -1);
  if (isa<arith::MulIOp>(op)) {
    LinearForm form = get(op->getOperand(0));
    LinearForm factor = get(op->getOperand(1));
    if (form.terms.empty())
      std::swap(form, factor);
    if (factor.terms.empty() && std::abs(factor.constant) <= kMaxCoefficient)
      return LinearForm().add(form, factor.constant);
  }
  return std::nullopt;
}

bool Linearizer::isExact(const LinearForm &form, unsigned bits) {
  Bounds total{form.constant, form.constant};
  for (auto [term, coefficient] : form.terms) {
    Bounds bounds = ranges.get(term);
    if (!total.isWithin(kLinearLimit) || !bounds.isWithin(kLinearLimit) ||
        std::abs(coefficient) > kMaxCoefficient)
      return false;
    total.min += coefficient * (coefficient > 0 ? bounds.min : bounds.max);
    total.max += coefficient * (coefficient > 0 ? bounds.max : bounds.min);
  }
  return total.isWithin(kLinearLimit) && total.fitsBits(bits);
}

} // namespace kiln::compiler
