"""The two ways to call attention."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor

from . import _launch, _offline
from ._dispatch import autocast, run, variant_of
from ._errors import ArgumentError
from ._layout import check_dense
from ._plan import Plan
from ._sequences import Prefix, Scales, Sequences, fields_of, serving_of
from ._tracing import Function, Trace, record
from ._tracing.guards import Guard, hold, record_guarded
from ._tracing.recent import recall_or_record

_is_compiling = torch.compiler.is_dynamo_compiling


@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: Literal[False] = ..., sinks: Tensor | None = ...,
    dropout_p: float = ..., deterministic: bool = ..., plan: Plan | None = ...,
    sequences: Sequences | None = ..., scales: Scales | None = ..., prefix: Prefix | None = ...,
    splits: int = ..., batch_invariant: bool = ..., out: Tensor | None = ...,
    indices: Tensor | None = ...,
) -> Tensor: ...  # fmt: skip
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: Literal[True], sinks: Tensor | None = ...,
    dropout_p: float = ..., deterministic: bool = ..., plan: Plan | None = ...,
    sequences: Sequences | None = ..., scales: Scales | None = ..., prefix: Prefix | None = ...,
    splits: int = ..., batch_invariant: bool = ..., out: Tensor | None = ...,
    indices: Tensor | None = ...,
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: bool = ..., sinks: Tensor | None = ...,
    dropout_p: float = ..., deterministic: bool = ..., plan: Plan | None = ...,
    sequences: Sequences | None = ..., scales: Scales | None = ..., prefix: Prefix | None = ...,
    splits: int = ..., batch_invariant: bool = ..., out: Tensor | None = ...,
    return_max_scores: bool = ..., indices: Tensor | None = ...,
) -> Any: ...  # fmt: skip
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Function | None = None,
    score: Function | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    sinks: Tensor | None = None,
    dropout_p: float = 0.0,
    deterministic: bool = False,
    plan: Plan | None = None,
    sequences: Sequences | None = None,
    scales: Scales | None = None,
    prefix: Prefix | None = None,
    splits: int = 0,
    batch_invariant: bool = False,
    out: Tensor | None = None,
    return_max_scores: bool = False,
    indices: Tensor | None = None,
) -> Any:
    """softmax(mask(score(scale * q k^T))) v, differentiable, of the functions as they are now.

    Args:
        q, k, v: [batch, heads, length, dim], in float16, bfloat16 or float32. The heads of `k` and
            `v` may be any divisor of those of `q`. `k` and `v`, or all three, may be
            float8_e4m3fn. float32 follows PyTorch's TF32 switch for matrix products.
        mask: `mask(b, h, q_idx, kv_idx)` is true where a pair is visible.
        score: `score(s, b, h, q_idx, kv_idx)` is the new score. Either function may also take the
            keywords `q_len`, `kv_len` and `q_pos`, which is `q_idx + kv_len - q_len`.
        scale: 1 / sqrt(dim) by default.
        return_lse: Also return the natural log of each row's softmax denominator, in float32.
        sinks: [heads]: a logit that joins each softmax's denominator.
        dropout_p: The probability of zeroing a weight. The generator of q's device seeds it.
        deterministic: Make the backward give equal bits from run to run.
        plan: Shares planning between calls: a `Plan()`, or what `Attention.plan` returned.
        sequences: Packs the batch, cuts its keys to lengths, or pages them.
        scales: The factors of the float8 tensors.
        prefix: Keys and values that come before those of every sequence.
        splits: Into how many parts a call with few queries splits the keys. 0 fills the GPU.
        batch_invariant: Make a sequence's results the same bits whatever else is in its batch.
        out: Takes the result, and is returned. As in PyTorch, such a call has no gradient.
        return_max_scores: Also return, last, each row's largest visible score, in float32. It has
            no gradient.
        indices: int32 [batch, kv_heads or 1, q_len, top]: each query attends only to the keys that
            it lists. A negative index means none, and a repeated one counts twice.

    There is no gradient with float8 or a prefix, or without `indices`, with pages or a dim above
    512.
    """
    check_dense(q, k, v)
    serving = serving_of(sequences, scales, splits, batch_invariant, indices=indices)
    shared = () if prefix is None else fields_of("prefix", prefix, Prefix)
    arguments = q, k, v, scale, return_lse, sinks, dropout_p, deterministic, serving, shared
    if _is_compiling():
        from ._dynamo import attend  # It imports Dynamo, which takes seconds.

        return attend(mask, score, *arguments, None, out, return_max_scores)
    return run(recall_or_record(mask, score, q.device), *arguments, plan, out, return_max_scores)


class Attention:
    """A prepared variant, whose calls cost the host less than those of `attention`.

    It keeps its trace while it can prove that the functions would give the same one again.
    """

    __module__ = "kiln"
    _schedules = "", ""  # A pickle from release 0.1 has none.

    def __init__(
        self,
        mask: Function | None = None,
        score: Function | None = None,
        *,
        deterministic: bool = False,
        splits: int = 0,
        batch_invariant: bool = False,
        schedule: str = "",
        backward_schedule: str = "",
    ) -> None:
        """The schedules are "option=value,...", for the forward and the backward's main kernel."""
        self._schedules = schedule, backward_schedule
        if not all(isinstance(text, str) for text in self._schedules):
            raise ArgumentError('a schedule must be a string such as "tile_n=128,stages=2"')
        self._mask, self._score, self._deterministic = mask, score, deterministic
        self._splits, self._batch_invariant = splits, batch_invariant
        self._kept: tuple[Trace, Sequence[Guard]] | None = None
        self._guardable = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": None}  # Handles belong to this process.

    @overload
    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = ...,
        return_lse: Literal[False] = ..., sinks: Tensor | None = ..., dropout_p: float = ...,
        plan: Plan | None = ...,
        sequences: Sequences | None = ..., scales: Scales | None = ..., prefix: Prefix | None = ...,
        out: Tensor | None = ..., indices: Tensor | None = ...,
    ) -> Tensor: ...  # fmt: skip
    @overload
    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = ...,
        return_lse: Literal[True], sinks: Tensor | None = ..., dropout_p: float = ...,
        plan: Plan | None = ...,
        sequences: Sequences | None = ..., scales: Scales | None = ..., prefix: Prefix | None = ...,
        out: Tensor | None = ..., indices: Tensor | None = ...,
    ) -> tuple[Tensor, Tensor]: ...  # fmt: skip
    @overload
    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = ..., return_lse: bool = ...,
        sinks: Tensor | None = ..., dropout_p: float = ..., plan: Plan | None = ...,
        sequences: Sequences | None = ..., scales: Scales | None = ..., prefix: Prefix | None = ...,
        out: Tensor | None = ..., return_max_scores: bool = ..., indices: Tensor | None = ...,
    ) -> Any: ...  # fmt: skip
    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        scale: float | None = None,
        return_lse: bool = False,
        sinks: Tensor | None = None,
        dropout_p: float = 0.0,
        plan: Plan | None = None,
        sequences: Sequences | None = None,
        scales: Scales | None = None,
        prefix: Prefix | None = None,
        out: Tensor | None = None,
        return_max_scores: bool = False,
        indices: Tensor | None = None,
    ) -> Any:
        """The arguments are those of `attention`."""
        if type(q) is not Tensor:
            check_dense(q, k, v)
        serving = serving_of(
            sequences, scales, self._splits, self._batch_invariant, self._schedules, indices
        )
        shared = () if prefix is None else fields_of("prefix", prefix, Prefix)
        deterministic = self._deterministic
        if _is_compiling():
            from ._dynamo import attend

            options = scale, return_lse, sinks, dropout_p, deterministic, serving, shared
            return attend(self._mask, self._score, q, k, v, *options, None, out, return_max_scores)
        return run(
            self._trace(q.device), q, k, v, scale, return_lse, sinks, dropout_p, deterministic,
            serving, shared, plan, out, return_max_scores,
        )  # fmt: skip

    def plan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        sequences: Sequences | None = None,
        out: Plan | None = None,
    ) -> Plan:
        """Divides the work of one serving step, once for all the calls that get it as `plan=`.

        It reads the offsets and lengths, and of `q`, `k` and `v` only the shapes and dtypes. The
        result is a snapshot, which CUDA graphs may use. Renew it in place, as `out`, whenever the
        offsets or lengths change: a call that finds others records a fault.
        """
        check_dense(q, k, v)
        serving = serving_of(sequences, None, self._splits, self._batch_invariant, self._schedules)
        trace = self._trace(q.device)
        q, k, v = autocast(q), autocast(k), autocast(v)
        return _launch.plan(variant_of(trace), q, k, v, trace.tables, serving, out)

    def _trace(self, device: torch.device) -> Trace:
        if (kept := self._kept) is not None:
            if hold(kept[1]) and kept[0].device == device:
                return kept[0]
            self._kept = None
        if not self._guardable:
            return record(self._mask, self._score, device)
        trace, guards = record_guarded(self._mask, self._score, device)
        self._guardable = guards is not None
        self._kept = None if guards is None else (trace, guards)
        return trace

    def save(self, path: str | os.PathLike[str]) -> dict[str, Tensor]:
        """Writes the variant for C, C++ and the `kiln` program, with today's numbers compiled in.

        A negative index is an error there, as it is in C++, since the host's table may have any
        extent. Returns the captured tensors, under the names of the tables that stand for them.
        """
        trace = _offline.record_for_host(self._mask, self._score, torch.device("cpu"))
        _offline.save(trace, path)
        return _offline.named_tables(trace)

    def export(
        self,
        path: str | os.PathLike[str],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        scale: float | None = None,
        return_lse: bool = False,
        sinks: Tensor | None = None,
        dropout_p: float = 0.0,
        sequences: Sequences | None = None,
        scales: Scales | None = None,
        prefix: Prefix | None = None,
        backward: bool = False,
        targets: Sequence[str] = (),
        also: Callable[[], object] | None = None,
        return_max_scores: bool = False,
        indices: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Writes the kernels for calls like this one, at any batch and lengths, for Kiln's runtime
        library. `targets` are names such as "sm80", and by default the one that this machine
        would run. The file also gets the kernels for the calls of `append`, `rotate_queries`,
        `merge` and `quantize` that `also()` makes, which do not run. Returns what `save` does."""
        if prefix is not None and backward:
            raise ArgumentError("a call with a prefix has no gradient; leave out backward=True")
        trace = _offline.record_for_host(self._mask, self._score, q.device)
        serving = serving_of(
            sequences, scales, self._splits, self._batch_invariant, self._schedules, indices
        )
        call = _offline.example_call(
            trace, q, k, v, serving, sinks, return_lse, backward, self._deterministic,
            "attention" if prefix is None else "cascade", return_max_scores,
        )  # fmt: skip
        call.set_options(scale, dropout_p, torch.zeros((), dtype=torch.int64, device="cpu"))
        _offline.export(call, prefix, also, path, targets)
        return _offline.named_tables(trace)

    def check_indices(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        sequences: Sequences | None = None,
        indices: Tensor | None = None,
    ) -> None:
        """Raises if an index past the end of a captured tensor affects a visible pair. A call
        raises then too, or records a fault. This evaluates every pair on the host, at once."""
        serving = serving_of(sequences, None, 0, False, indices=indices)
        _offline.check_indices(record(self._mask, self._score, q.device), q, k, v, serving)
