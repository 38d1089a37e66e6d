"""The mask and score functions of a kind of layer."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._attention import Attention
from .._tracing import Function


@dataclass(frozen=True)
class Kind:
    """Layers that agree in all of this run the same kernels."""

    call: tuple[object, ...] = ()  # What their calls depend on, apart from the fields below.
    window: int | None = None
    soft_cap: float = 0.0
    slopes: Tensor | None = None
    takes_root: bool = False  # Of ALiBi's distance.
    batch_invariant: bool = False
    causal: bool = True
    own_mask: Function | None = None
    own_score: Function | None = None
    first_head: int = 0  # This rank's first, among the model's.


def slopes_of(slopes: Sequence[float] | None) -> Tensor | None:
    """On the device that the model is being built on. Equal slopes give the same tensor."""
    if slopes is None:
        return None
    return _table(tuple(map(float, slopes)), torch.get_default_device())


@functools.cache
def _table(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


@functools.cache
def attention_of(kind: Kind) -> Attention:
    return Attention(_mask(kind), _score(kind), batch_invariant=kind.batch_invariant)


# The functions below hold plain values, so that an Attention can keep their traces.


def _mask(kind: Kind) -> Function | None:
    causal, window, own, first_head = kind.causal, kind.window, kind.own_mask, kind.first_head

    def mask(b: Any, h: Any, q_idx: Any, kv_idx: Any, q_pos: Any) -> Any:
        visible = kv_idx <= q_pos if causal else True
        if window:
            visible = visible & (q_pos - kv_idx < window)
        if window and not causal:
            visible = visible & (kv_idx - q_pos < window)
        return visible if own is None else visible & own(b * 0, h + first_head, q_pos, kv_idx)

    return mask if causal or window or own else None


def _score(kind: Kind) -> Function | None:
    causal, cap, slopes, takes_root = kind.causal, kind.soft_cap, kind.slopes, kind.takes_root
    own, first_head = kind.own_score, kind.first_head

    def score(s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, q_pos: Any) -> Any:
        if cap:
            s = cap * torch.tanh(s / cap)
        if slopes is not None:
            distance = (q_pos - kv_idx if causal else (q_pos - kv_idx).abs()).float()
            s = s - slopes[h] * (distance.sqrt() if takes_root else distance)
        return s if own is None else own(s, b * 0, h + first_head, q_pos, kv_idx)

    return score if cap or slopes is not None or own else None
