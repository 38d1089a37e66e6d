"""torch.nn.attention.flex_attention.flex_attention."""

from typing import Any

from torch import Tensor
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask, FlexKernelOptions

from .._attention import attention
from .._errors import ArgumentError
from .._layout import check_dense
from .._tracing import Function
from ._block_mask import mask_of
from ._sdpa import check_heads


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: FlexKernelOptions | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Tensors are [batch, heads, length, dim]. LSE is a natural log, and -inf for an empty row.
    `kernel_options` tune Triton's kernels, and are ignored."""
    if return_aux is not None and return_lse:
        raise ArgumentError("pass return_lse or return_aux, not both")
    check_dense(query, key, value)
    if query.dim() != 4 or key.dim() != 4 or value.dim() != 4:
        raise ArgumentError("query, key and value must be [batch, heads, length, dim]")
    check_heads(query.shape[1], key.shape[1], enable_gqa)
    if key.shape[0] == 1 and value.shape[0] == 1 and query.shape[0] != 1:
        key, value = (x.expand(query.shape[0], -1, -1, -1) for x in (key, value))

    mask = None if block_mask is None else mask_of(block_mask, query, key)
    keep_lse = return_lse if return_aux is None else return_aux.lse
    keep_max = return_aux is not None and return_aux.max_scores
    result = attention(
        query, key, value, mask=mask, score=score_mod, scale=scale, return_lse=keep_lse,
        return_max_scores=keep_max,
    )  # fmt: skip
    if return_aux is None:
        return result
    out, *columns = result if keep_lse or keep_max else (result,)
    return out, AuxOutput(columns[0] if keep_lse else None, columns[-1] if keep_max else None)
