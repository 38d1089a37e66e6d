"""Brings a call of the gated delta rule into the form that delta_rule.cpp takes."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from .._dispatch import autocast
from .._errors import ArgumentError
from .._kernel import Kernel
from .._layout import check_dense
from .._operators import needs_gradient

_SIDE = 64  # The tokens of a chunk. The dims are padded to a multiple of it too.
_MOST_KEY_DIM = 256
# These only tune flash-linear-attention's own kernels.
_IGNORED = "cu_seqlens_cpu", "chunk_indices", "chunk_size"

_kernels: dict[tuple[Any, ...], Kernel] = {}


def _load(name: str, dtype: torch.dtype, key_dim: int, value_dim: int) -> None:
    source = Path(__file__).with_name("delta_rule.cpp")
    kernel = Kernel(source, name, dtype=dtype, key_dim=key_dim, value_dim=value_dim)
    _kernels[name, dtype, key_dim, value_dim] = kernel


def _kernel(*key: Any) -> Kernel:
    if key not in _kernels:
        (torch.compiler.disable(_load) if torch.compiler.is_compiling() else _load)(*key)
    return _kernels[key]


class _Call(NamedTuple):
    """Checked tensors, with padded dims and as many heads of keys as of values."""

    q: Tensor  # These two are float32 if they were normalized.
    k: Tensor
    v: Tensor
    g: Tensor
    beta: Tensor
    state: Tensor  # [sequences, heads, key_dim, value_dim]
    scale: float


def _expect_shape(name: str, x: object, shape: tuple[Any, ...], meaning: str, q: Tensor) -> None:
    if not isinstance(x, Tensor) or x.shape != shape or x.device != q.device:
        found = f"{list(x.shape)} on {x.device}" if isinstance(x, Tensor) else type(x).__name__
        raise ArgumentError(
            f"{name} must be [{meaning}], which is {list(shape)}, on {q.device}, but it is {found}"
        )


def _check_rows(q: Tensor, k: Tensor, v: Tensor) -> None:
    for name, x in ("q", q), ("k", k), ("v", v):
        if x.dim() != 4 or 0 in x.shape[2:]:
            raise ArgumentError(f"{name} must be [batch, length, heads, dim], not {list(x.shape)}")
        if x.dtype != q.dtype or x.dtype not in (torch.float16, torch.bfloat16):
            raise ArgumentError(f"q, k and v must all be float16 or bfloat16; {name} is {x.dtype}")
    _expect_shape("k", k, q.shape, "batch, length, heads, key dim", q)
    _expect_shape("v", v, (*q.shape[:2], *v.shape[2:]), "batch, length, heads, value dim", q)
    if v.shape[2] % q.shape[2]:
        raise ArgumentError(f"the {q.shape[2]} heads of q must divide the {v.shape[2]} of v")
    if q.shape[3] > _MOST_KEY_DIM:
        raise ArgumentError(f"the key dim is at most {_MOST_KEY_DIM}, not {q.shape[3]}")


def _count_sequences(q: Tensor, cu_seqlens: Tensor | None) -> Any:
    if cu_seqlens is None:
        return q.shape[0]
    if q.shape[0] != 1:
        raise ArgumentError(f"with cu_seqlens the batch must be 1, not {q.shape[0]}")
    is_vector = isinstance(cu_seqlens, Tensor) and cu_seqlens.dim() == 1
    if not is_vector or cu_seqlens.numel() < 2 or cu_seqlens.is_floating_point():
        raise ArgumentError("cu_seqlens must be a 1-D tensor of at least two integers")
    return cu_seqlens.numel() - 1


def _padded(x: Tensor, dims: int = 1) -> Tensor:
    widths = [n for size in reversed(x.shape[-dims:]) for n in (0, -size % _SIDE)]
    return pad(x, widths) if any(widths) else x


def _normalized(x: Tensor) -> Tensor:
    x = x.float()
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _chunks_of(call: _Call, cu_seqlens: Tensor | None) -> dict[str, Tensor]:
    """Each sequence's first token and first chunk, and each chunk's sequence. A packed sequence may
    own an empty chunk, so that nothing here waits for the device."""
    length, sequences, device = call.q.shape[1], call.state.shape[0], call.q.device
    numbers = torch.arange(sequences + 1, device=device)
    if cu_seqlens is None:
        each = (length + _SIDE - 1) // _SIDE
        offsets, starts, count = numbers * length, numbers * each, sequences * each
    else:
        offsets = cu_seqlens.to(device, torch.int64)
        starts, count = offsets // _SIDE + numbers, length // _SIDE + sequences
    chunks = torch.arange(count, device=device)
    owners = torch.searchsorted(starts[1:], chunks, right=True, out_int32=True)
    return {"offsets": offsets, "starts": starts, "owners": owners}


def _by_token(x: Tensor) -> Tensor:
    batch, length, heads, dim = x.shape
    return x.reshape(batch * length, heads * dim)


def _by_head(x: Tensor) -> Tensor:
    return x.float().flatten(0, 1).T.unsqueeze(2)


def _chunked(call: _Call, cu_seqlens: Tensor | None) -> tuple[Tensor, Tensor]:
    q, k, v, g, beta, state, scale = call
    rows = {name: _by_token(x.to(v.dtype)) for name, x in (("q", q), ("k", k), ("v", v))}
    out, final, *_ = _kernel("chunked", v.dtype, int(q.shape[3]), int(v.shape[3]))(
        **rows, g=_by_head(g), beta=_by_head(beta), initial=state.mT, scale=scale,
        **_chunks_of(call, cu_seqlens),
    )  # fmt: skip
    return out.view(v.shape), final.mT


def _one_token(call: _Call) -> tuple[Tensor, Tensor]:
    q, k, v, g, beta, state, scale = call
    rows = {name: x[:, 0].float() for name, x in (("q", q), ("k", k), ("v", v))}
    out, final = _kernel("one_token", v.dtype, int(q.shape[3]), int(v.shape[3]))(
        **rows, g=_by_head(g), beta=_by_head(beta), initial=state, scale=scale
    )
    return out.view(v.shape), final


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    *,
    cu_seqlens: Tensor | None = None,
    state_v_first: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule, differentiable. Returns the output, and the final state or None.

    q and k are [batch, length, heads, key dim], and v is [batch, length, value heads, value dim].
    `g`, the log of each token's decay, and `beta` are [batch, length, value heads]. A state is
    [sequences, value heads, key dim, value dim].
    """
    for name, value in others.items():
        if name not in _IGNORED and value is not None and value is not False:
            raise ArgumentError(f"Kiln's gated delta rule does not take '{name}'")
    if use_gate_in_kernel and (A_log is None or g is None):
        raise ArgumentError("use_gate_in_kernel needs g and A_log")
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ArgumentError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
    check_dense(q, k, v)
    q, k, v = autocast(q), autocast(k), autocast(v)
    _check_rows(q, k, v)
    (heads, value_dim), key_dim = v.shape[2:], q.shape[3]

    g = v.new_zeros(v.shape[:3]) if g is None else g
    beta = v.new_ones(v.shape[:3]) if beta is None else beta
    for name, x in ("g", g), ("beta", beta):
        _expect_shape(name, x, v.shape[:3], "batch, length, value heads", q)
    if use_gate_in_kernel and A_log is not None:
        _expect_shape("A_log", A_log, (heads,), "value heads", q)
        if dt_bias is not None:
            _expect_shape("dt_bias", dt_bias, (heads,), "value heads", q)
        g = -A_log.float().exp() * softplus(g.float() if dt_bias is None else g.float() + dt_bias)
    if use_beta_sigmoid_in_kernel:
        beta = beta.float().sigmoid() * (2 if allow_neg_eigval else 1)

    dims = (value_dim, key_dim) if state_v_first else (key_dim, value_dim)
    shape = _count_sequences(q, cu_seqlens), heads, *dims
    state = (
        g.new_zeros((), dtype=torch.float32).expand(shape)
        if initial_state is None
        else initial_state
    )
    _expect_shape("initial_state", state, shape, "sequences, value heads, both dims", q)
    state = _padded((state.mT if state_v_first else state).float(), dims=2)

    if use_qk_l2norm_in_kernel:
        q, k = _normalized(q), _normalized(k)
    if heads != q.shape[2]:
        q, k = (x.repeat_interleave(heads // x.shape[2], dim=2) for x in (q, k))
    scale = key_dim**-0.5 if scale is None else scale
    call = _Call(_padded(q), _padded(k), _padded(v), g, beta, state, scale)
    if v.shape[1] == 1 and cu_seqlens is None and not needs_gradient(*call):
        out, final = _one_token(call)
    else:
        out, final = _chunked(call, cu_seqlens)

    out = out[..., :value_dim].contiguous()
    if not output_final_state:
        return out, None
    final = final[..., :key_dim, :value_dim]
    return out, (final.mT if state_v_first else final).contiguous()


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    *,
    beta: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """The same function, under the name that models call for decoding. Either name takes the
    kernel for one token where that applies."""
    return chunk_gated_delta_rule(q, k, v, g, beta, **options)
