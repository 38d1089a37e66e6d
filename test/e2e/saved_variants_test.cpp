#include "same_kernel.h"
#include "variant_cases.h"

#include <kiln/saved_variant.h>

namespace kiln::test {
namespace {

void expect_round_trip(const Variant &variant) {
  const std::string text = to_text(variant);
  const Variant read = parse_variant(text);
  EXPECT_EQ(to_text(read), text);
  EXPECT_TRUE(cache_key_of(read) == cache_key_of(variant)) << text;
}

TEST(SavedVariants, EveryCaseReadsBackAsTheSameKernel) {
  for (const Case &each : variant_cases()) {
    SCOPED_TRACE(each.name);
    Inputs inputs{Call({.heads = 2, .q_len = each.square ? each.square : 128})};
    expect_round_trip(each.make(inputs));
  }
}

TEST(SavedVariants, KeepGuardsSharedValuesAndOddConstants) {
  const Scalar<int64_t> n("score"); // The name of a field.
  const Int outside = n * 3;
  const Float third = 1.0F / 3;
  expect_round_trip({});
  expect_round_trip({.mask = [](Position) { return true; }});
  expect_round_trip({.mask = [&](Position p) { return (p.q << n) >> p.k < outside + INT64_MIN; },
                     .score =
                         [&](Float s, Position p) {
                           const Float odd = select(s < -0.0F, -INFINITY, NAN) + 1e-45F;
                           return Int(s * third) + outside + max(third, odd) + Float(p.k == 3);
                         }});
}

TEST(SavedVariants, TypedTextIsGuardedAndMayHaveCommentsAndWindowsLineEnds) {
  const Variant typed = parse_variant("\xef\xbb\xbf# A comment\r\nkiln variant 1\r\n\r\nmask\r\n"
                                      "\t%bit = shift_left q k # Not clamped\r\n"
                                      "%on = greater  %bit k\r\nreturn %on\r\nend");
  EXPECT_EQ(to_text(typed), to_text({.mask = [](Position p) { return p.q << p.k > p.k; }}));
}

TEST(SavedVariants, MistakesNameTheirLine) {
  const auto parsing = [](std::string body) {
    return [=] { parse_variant("kiln variant 1\ntable @t i32 2\nmask\n" + body, "m.txt"); };
  };
  const auto argument = ErrorKind::argument, trace = ErrorKind::trace;
  EXPECT_THAT(parsing("%0 = frob q"), throws(argument, "m.txt:4:", "no operation 'frob'"));
  EXPECT_THAT(parsing("%0 = less q score"), throws(argument, "m.txt:4:", "'score' is not defined"));
  EXPECT_THAT(parsing("%0 = int 1,5"), throws(argument, "m.txt:4:", "not an integer"));
  EXPECT_THAT(parsing("%0 = int 1\n%0 = int 2"), throws(argument, "m.txt:5:", "twice"));
  EXPECT_THAT(parsing("%0 = less q"), throws(trace, "m.txt:4:", "takes 2 operands"));
  EXPECT_THAT(parsing("%0 = less q @t"), throws(trace, "m.txt:4:", "it is a table"));
  EXPECT_THAT(parsing("%0 = read @t q"), throws(trace, "m.txt:4:", "has rank 2"));
  EXPECT_THAT(parsing("return q\nend"), throws(trace, "m.txt:3:", "must return a Bool"));
  EXPECT_THAT([] { parse_variant("kiln variant 3\nend"); }, throws(argument, "update Kiln"));
  EXPECT_THAT([] { parse_variant("{}"); }, throws(argument, "not a saved variant"));
  EXPECT_THAT([] { load_variant("/no/such"); }, throws(argument, "cannot read '/no/such'"));
}

TEST(SavedVariants, NoCutOrChangedTextCrashes) {
  const Table<int, 2> doc("doc");
  const std::string text = to_text({masks::documents(doc), scores::soft_cap(Scalar<float>("cap"))});
  for (size_t size = 0; size + 1 < text.size(); ++size)
    EXPECT_THROW(parse_variant(text.substr(0, size)), Error) << size;
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string changed = text;
    changed[random() % text.size()] = text[random() % text.size()];
    try {
      to_text(parse_variant(changed));
    } catch (const Error &) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

} // namespace
} // namespace kiln::test
