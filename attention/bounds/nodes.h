#pragma once

// Questions about one node of a traced function.

#include "dsl/node.h"

#include <algorithm>
#include <bit>

namespace kiln::attention {

inline bool applies(const trace::Node &node, detail::ScalarOp op) {
  return node.op == trace::Op::scalar && node.scalar_op == op;
}

inline bool divides_integers(const trace::Node &node) {
  return node.type.dtype == DType::i64 &&
         (applies(node, detail::ScalarOp::divide) || applies(node, detail::ScalarOp::modulo));
}

/// The second operand, if the node applies `op` to an integer and a positive constant. Otherwise 0.
inline int64_t constant_of(const trace::Node &node, detail::ScalarOp op) {
  const bool has_one = applies(node, op) && node.type.dtype == DType::i64 &&
                       node.operands[1]->op == trace::Op::constant;
  return has_one ? std::max<int64_t>(node.operands[1]->integer(), 0) : 0;
}

/// The constant by which `node` is a quotient, or 0.
inline int64_t divisor_of(const trace::Node &node) {
  const int64_t shift = std::min<int64_t>(constant_of(node, detail::ScalarOp::shift_right), 30);
  return shift != 0 ? int64_t{1} << shift : constant_of(node, detail::ScalarOp::divide);
}

/// The constant by which `node` is a remainder, or 0.
inline int64_t modulus_of(const trace::Node &node) {
  const uint64_t bits = constant_of(node, detail::ScalarOp::bit_and) % (int64_t{1} << 30);
  return bits != 0 && std::has_single_bit(bits + 1) ? static_cast<int64_t>(bits + 1)
                                                    : constant_of(node, detail::ScalarOp::modulo);
}

} // namespace kiln::attention
