#pragma once

// The host's side of kernels/batch.h.

#include "kernels/batch.h"
#include "kernels/own_bindings.h"
#include "kernels/workspace_cutter.h"

namespace kiln::kernels {

Packing packing_of(const AttentionArguments &arguments);
int64_t count_sequences(const AttentionArguments &arguments);
/// As Batch's functions of the same names give.
int64_t count_tiles(const AttentionArguments &arguments, Side side, int tokens);
int64_t key_capacity(const AttentionArguments &arguments);

/// Binds those of "q_offsets", "k_offsets", "k_lengths", "page_table", "sequence_count" and
/// "page_count" that the call has.
void bind_sequences(const AttentionArguments &arguments, OwnBindings &own);
/// Binds "q_slots" or "k_slots" to a part of the workspace, if that side is packed.
void bind_slots(const AttentionArguments &arguments, Side side, int tokens,
                WorkspaceCutter &workspace, OwnBindings &own);

} // namespace kiln::kernels
