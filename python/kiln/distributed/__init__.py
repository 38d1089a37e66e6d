"""Attention over a sequence that is divided among the ranks of a torch.distributed group."""

from ._attention import all_to_all_attention, ring_attention
from ._deal import Deal
from ._shards import shard, unshard

__all__ = ["Deal", "all_to_all_attention", "ring_attention", "shard", "unshard"]
