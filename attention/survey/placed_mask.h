#pragma once

#include <kiln/bindings.h>
#include <kiln/boxes.h>
#include <kiln/variant.h>

namespace kiln::attention {

/// The mask of a square call as a function of places in an order (see <kiln/boxes.h>), in a form
/// that a survey settles quickly. It hides the gaps. An empty order leaves each token in its place.
class PlacedMask {
public:
  /// `bindings` must outlive it.
  PlacedMask(const Mask &mask, const Boxes &order, int64_t length, const Bindings &bindings);
  PlacedMask(const PlacedMask &) = delete;
  PlacedMask &operator=(const PlacedMask &) = delete;

  const Mask &mask() const { return mask_; }
  const Bindings &bindings() const { return bindings_; }
  int64_t places() const { return std::ssize(tokens_); }

private:
  std::vector<int32_t> tokens_; ///< By place. A gap has the complement of a token nearby.
  Table<int32_t, 1> token_table_{"placed_tokens"};
  Binding token_binding_;
  Bindings bindings_;
  Mask mask_;
};

} // namespace kiln::attention
