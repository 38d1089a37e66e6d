"""Keeps apart the documents that cu_seq_lens_q and cu_seq_lens_k mark in a flattened batch."""

import torch
from torch import Tensor
from transformers.utils import is_tracing

from .._errors import ArgumentError
from .._tracing import Function
from .mask import Mask


def same_document(
    q_offsets: Tensor | None, k_offsets: Tensor | None, q: Tensor, k: Tensor, mask: Mask | None
) -> Function:
    if q_offsets is None or k_offsets is None or q_offsets.shape != k_offsets.shape:
        raise ArgumentError("pass both cu_seq_lens_q and cu_seq_lens_k, with one shape")
    batch, q_length, kv_length = q.shape[0], q.shape[2], k.shape[2]
    first_query = 0
    if mask is not None:
        # The queries may have been cut since, and a static cache has room past its keys.
        first_query, q_length = mask.first_query, mask.pattern.q_length
    if not is_tracing(q_offsets):
        q_bounds, k_bounds = q_offsets.tolist(), k_offsets.tolist()
        _check("cu_seq_lens_q", q_bounds, batch, q_length)
        _check("cu_seq_lens_k", k_bounds, batch, kv_length if mask is None else q_length)
    # With a mask, whose positions are those of self-attention, the keys are the queries' tokens.
    of_queries = _documents(q_offsets, batch, q_length, q_length, q.device)[:, first_query:]
    row = kv_length if mask is None else q_length
    of_keys = _documents(k_offsets, batch, row, kv_length, q.device)
    return lambda b, h, q_idx, kv_idx: of_queries[b, q_idx] == of_keys[b, kv_idx]


def _check(name: str, bounds: list[int], batch: int, length: int) -> None:
    rows = {row * length for row in range(batch + 1)}
    if bounds != sorted(bounds) or (bounds[0], bounds[-1]) != (0, max(rows)) or rows - set(bounds):
        raise ArgumentError(
            f"{name} must rise from 0 to {max(rows)} and divide each of {batch} rows of {length} "
            f"tokens into documents, but it is {bounds}"
        )


def _documents(offsets: Tensor, batch: int, row: int, length: int, device: torch.device) -> Tensor:
    """The document of each of the first `length` places of rows that begin `row` tokens apart."""
    places = torch.arange(batch, device=device)[:, None] * row + torch.arange(length, device=device)
    return torch.searchsorted(offsets.to(device, torch.int64), places, right=True, out_int32=True)
