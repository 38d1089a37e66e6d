"""FlashAttention-2's functions, which also take the keywords of FlashAttention-3's."""
