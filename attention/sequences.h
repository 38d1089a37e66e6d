#pragma once

// The host's side of kernels/batch.h.

#include "attention/recipe_book.h"
#include "kernels/batch.h"

#include <kiln/attention.h>

namespace kiln::attention {

Packing packing_of(const AttentionArguments &arguments);
int64_t count_sequences(const AttentionArguments &arguments);
/// No sequence has more keys than this.
int64_t key_capacity(const AttentionArguments &arguments);

/// Whether the values are a view of the keys' first columns, as in latent attention.
bool has_values_in_keys(const AttentionArguments &arguments);

/// Defines those of "sequence_count" and "page_count" that the calls have.
void add_counts(RecipeBuilder &recipe, const Packing &packing);
/// Defines and returns "key_list_length", for a call with indices.
Size add_list_length(RecipeBuilder &recipe);
/// Returns how many tiles of `tokens` one side has. If that side is packed, this also cuts from the
/// workspace the list of each tile's sequence.
Size add_tiles(RecipeBuilder &recipe, const Packing &packing, Side side, int tokens);

} // namespace kiln::attention
