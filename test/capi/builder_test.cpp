// The C API's expressions, against the same ones in C++.

#include "test/e2e/same_kernel.h"
#include "test/helpers/c_call.h"

#include <kiln/saved_variant.h>

#include <set>

namespace kiln::test {
namespace {

class CBuilder : public testing::Test {
protected:
  CBuilder() { kiln_builder_create(&builder); }
  ~CBuilder() override { kiln_builder_destroy(builder); }

  template <class Make, class... Arguments>
  kiln_expr make(Make function, Arguments... arguments) {
    kiln_expr made = 0;
    EXPECT_EQ(function(builder, arguments..., &made), KILN_OK) << kiln_last_error();
    return made;
  }
  kiln_expr field(kiln_field which) { return make(kiln_expr_field, which); }
  kiln_expr integer(int64_t value) { return make(kiln_expr_int, value); }
  kiln_expr op(kiln_op which, kiln_expr a, kiln_expr b = 0, kiln_expr c = 0) {
    used.insert(which);
    return make(kiln_expr_apply, which, a, b, c);
  }

  void expect_same(kiln_expr mask, kiln_expr score, const Variant &in_cpp) {
    kiln_variant *variant = nullptr;
    const char *text = nullptr;
    ASSERT_OK(kiln_variant_create(builder, mask, score, &variant));
    ASSERT_OK(kiln_variant_text(variant, &text));
    EXPECT_EQ(text, to_text(in_cpp));
    EXPECT_TRUE(cache_key_of(parse_variant(text)) == cache_key_of(in_cpp)) << text;
    ASSERT_OK(kiln_variant_destroy(variant));
  }

  kiln_builder *builder = nullptr;
  kiln_expr result = 0;
  std::set<kiln_op> used;
};

// clang-format off
#define SAME_SCORE(in_c, in_cpp) \
  expect_same(0, in_c, {.score = [&](Float s, Position p) { return in_cpp; }})
#define SAME_MASK(in_c, in_cpp) expect_same(in_c, 0, {.mask = [&](Position p) { return in_cpp; }})
// clang-format on

TEST_F(CBuilder, EveryOperationTracesAsInCpp) {
  const kiln_expr s = field(KILN_FIELD_SCORE), q = field(KILN_FIELD_Q), k = field(KILN_FIELD_K);
  const auto less = [&] { return op(KILN_OP_LESS, q, k); };
  const auto yes = [&] { return make(kiln_expr_bool, 1); };
  SAME_SCORE(op(KILN_OP_ADD, s, q), s + p.q);
  SAME_SCORE(op(KILN_OP_SUBTRACT, q, k), p.q - p.k);
  SAME_SCORE(op(KILN_OP_MULTIPLY, integer(50), s), 50 * s);
  SAME_SCORE(op(KILN_OP_DIVIDE, q, make(kiln_expr_float, 0.5F)), p.q / 0.5F);
  SAME_SCORE(op(KILN_OP_DIVIDE, q, integer(3)), p.q / 3);
  SAME_SCORE(op(KILN_OP_MODULO, q, k), p.q % p.k);
  SAME_SCORE(op(KILN_OP_NEGATE, op(KILN_OP_ABS, q)), -abs(p.q));
  SAME_SCORE(op(KILN_OP_MIN, op(KILN_OP_MAX, q, k), s), min(max(p.q, p.k), s));
  SAME_SCORE(op(KILN_OP_CLAMP, s, integer(-1), k), clamp(s, -1, p.k));
  SAME_SCORE(op(KILN_OP_AND, op(KILN_OP_OR, q, k), op(KILN_OP_NOT, k)), (p.q | p.k) & ~p.k);
  SAME_SCORE(op(KILN_OP_SHIFT_LEFT, q, k), p.q << p.k);
  SAME_SCORE(op(KILN_OP_SHIFT_RIGHT, op(KILN_OP_XOR, q, k), integer(2)), (p.q ^ p.k) >> 2);
  SAME_SCORE(op(KILN_OP_SELECT, less(), s, integer(0)), select(p.q < p.k, s, 0));
  SAME_SCORE(op(KILN_OP_SELECT, less(), q, k), select(p.q < p.k, p.q, p.k));
  SAME_SCORE(op(KILN_OP_TO_INT, s), Int(s));
  SAME_SCORE(op(KILN_OP_TO_INT, less()), Int(p.q < p.k));
  SAME_SCORE(op(KILN_OP_TO_FLOAT, less()), Float(p.q < p.k));
  SAME_SCORE(op(KILN_OP_TO_FLOAT, q), Float(p.q));
  SAME_SCORE(op(KILN_OP_EXP, op(KILN_OP_EXP2, op(KILN_OP_LOG, q))), exp(exp2(log(p.q))));
  SAME_SCORE(op(KILN_OP_POW, op(KILN_OP_SQRT, s), op(KILN_OP_TANH, s)), pow(sqrt(s), tanh(s)));
  SAME_SCORE(op(KILN_OP_ERF, op(KILN_OP_SIN, op(KILN_OP_COS, s))), erf(sin(cos(s))));
  SAME_SCORE(op(KILN_OP_SIGMOID, s), sigmoid(s));
  SAME_SCORE(op(KILN_OP_MINIMUM, op(KILN_OP_MAXIMUM, s, q), k), minimum(maximum(s, p.q), p.k));
  SAME_SCORE(op(KILN_OP_CLAMP_MIN, op(KILN_OP_CLAMP_MAX, s, q), k),
             clamp_min(clamp_max(s, p.q), p.k));
  SAME_SCORE(op(KILN_OP_FMOD, op(KILN_OP_FLOOR, s), op(KILN_OP_RINT, s)), fmod(floor(s), rint(s)));
  SAME_SCORE(op(KILN_OP_ATAN2, op(KILN_OP_EXPM1, s), op(KILN_OP_LOG1P, s)),
             atan2(expm1(s), log1p(s)));
  SAME_SCORE(op(KILN_OP_LOG2, op(KILN_OP_LOG10, s)), log2(log10(s)));
  SAME_SCORE(op(KILN_OP_ROUND_TO_F16, op(KILN_OP_ROUND_TO_BF16, s)),
             round_to_f16(round_to_bf16(s)));
  SAME_SCORE(op(KILN_OP_ADD, s, make(kiln_expr_double, 0.1)), s + Double(0.1));
  SAME_SCORE(op(KILN_OP_TO_INT, op(KILN_OP_EXP, op(KILN_OP_TO_DOUBLE, q))), Int(exp(Double(p.q))));
  SAME_MASK(op(KILN_OP_EQUAL, field(KILN_FIELD_B), field(KILN_FIELD_H)), p.b == p.h);
  SAME_MASK(op(KILN_OP_NOT_EQUAL, field(KILN_FIELD_Q_POS), k), p.q_pos != p.k);
  SAME_MASK(op(KILN_OP_LESS_EQUAL, field(KILN_FIELD_Q_LEN), k), p.q_len <= p.k);
  SAME_MASK(op(KILN_OP_GREATER, field(KILN_FIELD_K_LEN), k), p.k_len > p.k);
  SAME_MASK(op(KILN_OP_NOT, op(KILN_OP_GREATER_EQUAL, q, k)), !(p.q >= p.k));
  SAME_MASK(op(KILN_OP_EQUAL, less(), yes()), (p.q < p.k) == true);
  SAME_MASK(op(KILN_OP_OR, less(), op(KILN_OP_AND, less(), yes())),
            p.q < p.k || (p.q < p.k && true));
  SAME_MASK(op(KILN_OP_SELECT, less(), yes(), less()), select(p.q < p.k, true, p.q < p.k));
  EXPECT_EQ(used.size(), KILN_OP_ROUND_TO_BF16 + 1);
}

TEST_F(CBuilder, ScalarsAndTablesOfEveryDtypeAndRank) {
  const kiln_expr at[] = {field(KILN_FIELD_B), field(KILN_FIELD_H), field(KILN_FIELD_Q),
                          field(KILN_FIELD_K)};
  const auto read = [&](kiln_dtype dtype, int rank) {
    return make(kiln_expr_read, make(kiln_expr_table, "t", dtype, rank), at, size_t(rank));
  };
  SAME_MASK(read(KILN_BOOL, 1), (Table<bool, 1>("t")(p.b)));
  SAME_SCORE(read(KILN_I32, 2), (Table<int32_t, 2>("t")(p.b, p.h)));
  SAME_SCORE(read(KILN_I64, 3), (Table<int64_t, 3>("t")(p.b, p.h, p.q)));
  SAME_SCORE(read(KILN_F16, 4), (Table<Float16, 4>("t")(p.b, p.h, p.q, p.k)));
  SAME_SCORE(read(KILN_BF16, 1), (Table<BFloat16, 1>("t")(p.b)));
  SAME_SCORE(read(KILN_F32, 1), (Table<float, 1>("t")(p.b)));
  SAME_SCORE(make(kiln_expr_scalar, "n", KILN_I32), Scalar<int32_t>("n"));
  SAME_SCORE(make(kiln_expr_scalar, "n", KILN_I64), Scalar<int64_t>("n"));
  SAME_SCORE(make(kiln_expr_scalar, "n", KILN_F32), Scalar<float>("n"));
}

TEST_F(CBuilder, AMistakeFailsTheCallThatMakesItAtTheGivenLine) {
  const kiln_expr s = field(KILN_FIELD_SCORE), q = field(KILN_FIELD_Q);
  const kiln_expr table = make(kiln_expr_table, "t", KILN_F32, 1);
  kiln_variant *variant = nullptr;
  ASSERT_OK(kiln_builder_locate(builder, "model.py", 12));
  EXPECT_FAILS(kiln_expr_apply(builder, KILN_OP_MODULO, s, q, 0, &result), TRACE,
               "model.py:12: operand 1 of 'modulo' must be an integer");
  EXPECT_FAILS(kiln_expr_apply(builder, KILN_OP_ADD, s, 0, 0, &result), TRACE, "takes 2 operands");
  EXPECT_FAILS(kiln_expr_apply(builder, 99, s, 0, 0, &result), ARGUMENT, "no operation 99");
  EXPECT_FAILS(kiln_expr_field(builder, 8, &result), ARGUMENT, "no field 8");
  EXPECT_FAILS(kiln_expr_scalar(builder, "n", KILN_F16, &result), TRACE, "i32, i64, f32 or f64");
  EXPECT_FAILS(kiln_expr_scalar(builder, "a b", KILN_I32, &result), TRACE, "C identifier");
  EXPECT_FAILS(kiln_expr_table(builder, "u", 7, 1, &result), ARGUMENT, "no dtype 7");
  EXPECT_FAILS(kiln_expr_table(builder, "u", KILN_I32, 5, &result), TRACE, "rank 1 to 4");
  EXPECT_FAILS(kiln_expr_read(builder, table, &s, 1, &result), TRACE, "must be an integer");
  EXPECT_FAILS(kiln_expr_read(builder, q, &q, 1, &result), TRACE, "only a table");
  EXPECT_FAILS(kiln_expr_contains(builder, q, q, &result), TRACE, "a read of a table of integers");
  EXPECT_FAILS(kiln_variant_create(builder, q, 0, &variant), TRACE, "must return a Bool");
  EXPECT_FAILS(kiln_variant_create(builder, 0, table, &variant), TRACE, "cannot be a table");
  EXPECT_FAILS(kiln_variant_create(builder, op(KILN_OP_LESS, s, q), 0, &variant), TRACE,
               "a mask cannot read the score");

  kiln_builder *other = nullptr;
  ASSERT_OK(kiln_builder_create(&other));
  EXPECT_FAILS(kiln_expr_apply(other, KILN_OP_ABS, q, 0, 0, &result), ARGUMENT, "this builder");
  ASSERT_OK(kiln_builder_destroy(other));
  EXPECT_FAILS(kiln_expr_int(other, 1, &result), ARGUMENT, "has been destroyed");
  EXPECT_EQ(result, 0);
  EXPECT_EQ(variant, nullptr);
}

} // namespace
} // namespace kiln::test
