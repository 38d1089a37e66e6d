#pragma once

// What makes one kind of attention differ from another: a mask and a score function.

#include <kiln/function.h>
#include <kiln/parameter.h>
#include <kiln/scalar.h>

namespace kiln {

/// One (query, key) pair.
struct KILN_API Position {
  Int b;     ///< The sequence within the batch.
  Int h;     ///< The query head.
  Int q;     ///< The query, from 0.
  Int k;     ///< The key, from 0.
  Int q_pos; ///< q + k_len - q_len: the query's place among the keys.
  Int q_len;
  Int k_len;

  /// Another pair of the same sequence.
  Position at(const IntOperand &query, const IntOperand &key) const;
};

/// Says which pairs are visible. It is made from a function `Bool(Position)`, which is traced at
/// once and never called again. An empty Mask hides nothing.
class KILN_API Mask {
public:
  using Traced = Function<Bool(Int, Int, Int, Int, Int, Int, Int)>;

  Mask() = default;
  template <std::invocable<Position> Visible>
    requires(!std::same_as<Visible, Mask>)
  Mask(const Visible &visible, Where where = Where::current())
      : traced_([&](const auto &...fields) { return visible(Position{fields...}); }, where,
                "mask") {}

  bool empty() const { return traced_.empty(); }
  Bool operator()(const Position &position) const;

  /// The function of Position's fields, in their order. For Kiln's own use.
  const Traced &traced() const { return traced_; }

private:
  Traced traced_;
};

/// Changes each scaled score before the mask and the softmax. It is made from a function
/// `Float(Float, Position)`, which is traced at once. An empty Score changes nothing.
class KILN_API Score {
public:
  using Traced = Function<Float(Float, Int, Int, Int, Int, Int, Int, Int)>;

  Score() = default;
  template <std::invocable<Float, Position> Change>
    requires(!std::same_as<Change, Score>)
  Score(const Change &change, Where where = Where::current())
      : traced_([&](const Float &score,
                    const auto &...fields) { return change(score, Position{fields...}); },
                where, "score function") {}

  bool empty() const { return traced_.empty(); }
  Float operator()(const Float &score, const Position &position) const;

  /// The function of the score and Position's fields, in their order. For Kiln's own use.
  const Traced &traced() const { return traced_; }

private:
  Traced traced_;
};

struct Variant {
  Mask mask = {};
  Score score = {};
};

} // namespace kiln
