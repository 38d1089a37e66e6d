"""Attention as PyTorch differentiates it: a Function for plain calls, which is cheap, and the
operator kiln::attention for torch.compile, fake tensors and dispatch modes. A cascade is always
an operator. Programs saved by torch.export name these schemas, which may only gain defaults."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _launch
from ._backward import backward
from ._layout import check_inputs, check_out, empty_column, empty_out, empty_rows_like
from ._operators import (
    define,
    first_derivatives,
    no_backward,
    refuse_lost_history,
    refuse_second_derivative,
)
from ._program import program_of
from ._sequences import DEFAULT_SERVING, SERVING_TENSORS, TENSOR_COUNT, Prefix, Serving

# PyTorch has no public way to ask this.
count_dispatch_modes = torch._C._len_torch_dispatch_stack


def spread(
    gradients: Sequence[Tensor], has_sinks: bool, learned: list[int], tables: Sequence[Tensor]
) -> tuple[list[Tensor | None], list[Tensor | None]]:
    """The gradients of q, k, v and sinks, and those of all tables, with None for each not there."""
    own = [*gradients[:3], gradients[3] if has_sinks else None]
    if not learned:
        return own, [None] * len(tables)
    by_place = dict(zip(learned, gradients[3 + has_sinks :], strict=True))
    return own, [by_place[s].to(t.dtype) if s in by_place else None for s, t in enumerate(tables)]


class AttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: Any, *tensors: Any) -> Any:
        """`tensors` are q, k, v, sinks, the tables, and any of `serving`."""
        ctx.variant, options, ctx.deterministic, ctx.table_count, serving, plan, maxima = settings
        ctx.options, ctx.serving_options = options[:2], serving[TENSOR_COUNT:]
        q, k, v, sinks, *rest = tensors
        inputs = q, k, v, sinks, rest[: ctx.table_count]
        out, lse = _launch.forward(
            ctx.variant, *inputs, options, serving, True, plan, None, maxima, ctx.deterministic
        )
        ctx.save_for_backward(options[2], out, lse, *tensors)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> Any:
        seed, out, lse, q, k, v, sinks, *rest = saved = ctx.saved_tensors
        tables, of_serving = rest[: ctx.table_count], rest[ctx.table_count :]
        variant, serving = ctx.variant, (*of_serving, *ctx.serving_options)
        learned = variant.kernels.program.learned_tables(ctx.needs_input_grad[5:]) if tables else []
        results = torch.zeros_like(out) if dout is None else dout, dlse, out, lse
        inputs = q, k, v, sinks, tables
        if count_dispatch_modes():
            settings = (
                seed,
                *variant.source,
                *ctx.options,
                ctx.deterministic,
                *as_arguments(serving),
            )
            gradients = torch.ops.kiln.attention_backward(*results, learned, *inputs, *settings)
        else:
            settings = (*ctx.options, seed), serving, learned, ctx.deterministic
            gradients = first_derivatives(
                lambda: backward(variant, *results, *inputs, *settings), dout, dlse, *saved
            )
        own, of_tables = spread(gradients, sinks is not None, learned, tables)
        return None, *own, *of_tables, *[None] * len(of_serving)


_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? sinks, Tensor[] tables, Tensor? seed, str program, "
    "SymInt[] integers, float[] reals, float? scale, float dropout_p, bool deterministic, "
    + "".join(f"Tensor? {name}=None, " for name in SERVING_TENSORS[:-1])
    + 'int splits=0, bool batch_invariant=False, str schedule="", str backward_schedule="", '
    + "Tensor? indices=None"
)
_REQUIRED = 12  # The dispatcher leaves out trailing defaults.
_PREFIX = "Tensor prefix_k, Tensor prefix_v, " + "".join(
    f"Tensor? prefix_{name}, " for name in Prefix._fields[2:]
)
_INDICES = SERVING_TENSORS.index("indices")


def as_arguments(serving: Serving) -> tuple[Any, ...]:
    """The last arguments of kiln::attention, in which the indices follow the options."""
    return (*serving[:_INDICES], *serving[_INDICES + 1 :], serving[_INDICES]) if serving else ()


_DEFAULT_ARGUMENTS = as_arguments(DEFAULT_SERVING)


def serving_in(arguments: Sequence[Any]) -> Serving:
    """Of the arguments of kiln::attention."""
    given = arguments[_REQUIRED:]
    if not given:
        return ()
    *rest, indices = *given, *_DEFAULT_ARGUMENTS[len(given) :]
    return *rest[:_INDICES], indices, *rest[_INDICES:]


def _unpack(arguments: Sequence[Any]) -> tuple[Any, ...]:
    required, serving = arguments[:_REQUIRED], serving_in(arguments)
    *tensors, seed, program, integers, reals, scale, dropout_p, deterministic = required
    options = scale, dropout_p, seed
    return _launch.variant_of(program, integers, reals), (*tensors, options, serving), deterministic


def _as_recorded(results: Any, arguments: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """A saved program's views rely on the strides that it was recorded with. With version 1 of the
    text, those are length first if the queries' are, and else contiguous."""
    (out, lse), q, text = results, arguments[0], arguments[6]
    if program_of(text).version == 1:
        is_length_first = q.stride(1) < q.stride(2)
        out = (
            out.transpose(1, 2).contiguous().transpose(1, 2)
            if is_length_first
            else out.contiguous()
        )
    return out, lse


def _forward(*arguments: Any) -> Any:
    variant, inputs, _ = _unpack(arguments)
    return _as_recorded(_launch.forward(variant, *inputs, keep_lse=True), arguments)  # type: ignore[misc]


def _forward_into(out: Tensor, *arguments: Any) -> Any:
    variant, inputs, _ = _unpack(arguments)
    _, lse = _launch.forward(variant, *inputs, keep_lse=True, out=out)  # type: ignore[misc]
    torch.autograd.graph.increment_version(out)
    return lse


def _forward_with_max_scores(*arguments: Any) -> Any:
    variant, inputs, _ = _unpack(arguments)
    max_scores = empty_column(arguments[0])
    return *_launch.forward(variant, *inputs, keep_lse=True, max_scores=max_scores), max_scores  # type: ignore[misc]


def _backward(dout: Any, dlse: Any, out: Any, lse: Any, learned: Any, *arguments: Any) -> Any:
    refuse_lost_history()
    variant, inputs, deterministic = _unpack(arguments)
    rest = *inputs, learned, deterministic
    return backward(variant, dout, dlse, out, lse, *rest)


def _cascade(*arguments: Any) -> Any:
    count = len(Prefix._fields)
    variant, inputs, _ = _unpack(arguments[count:])
    results = _launch.cascade(variant, Prefix(*arguments[:count]), *inputs)
    return _as_recorded(results, arguments[count:])


def _fake_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    q, k, v = arguments[:3]
    check_inputs(q, k, v)
    return _as_recorded((empty_out(q, v), empty_column(q)), arguments)


def _fake_forward_into(out: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    check_inputs(q, k, v)
    check_out(out, q, v)
    return empty_column(q)


def _fake_forward_with_max_scores(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    return *_fake_forward(*arguments), empty_column(arguments[0])


def _fake_cascade(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _fake_forward(*arguments[len(Prefix._fields) :])


def _fake_backward(*arguments: Any) -> list[Tensor]:
    learned, q, k, v, sinks, tables = arguments[4:10]
    others = ([] if sinks is None else [sinks]) + [tables[place] for place in learned]
    rows = [empty_rows_like(x, x.shape[3]) for x in (q, k, v)]
    return rows + [x.new_empty(x.shape, dtype=torch.float32) for x in others]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    q, k, v, sinks, tables, seed, *ctx.settings = inputs[:_REQUIRED]
    serving = serving_in(inputs)
    ctx.serving_options = serving[TENSOR_COUNT:]
    ctx.learned = program_of(ctx.settings[0]).learned_tables([t.requires_grad for t in tables])
    ctx.mark_non_differentiable(*output[2:])
    ctx.save_for_backward(*output[:2], q, k, v, sinks, seed, *serving[:TENSOR_COUNT], *tables)


def _differentiate(ctx: Any, dout: Tensor, dlse: Tensor | None, *_: Any) -> Any:
    out, lse, q, k, v, sinks, seed, *rest = ctx.saved_tensors
    serving = as_arguments((*rest[:TENSOR_COUNT], *ctx.serving_options))
    tables = rest[TENSOR_COUNT:]
    gradients = torch.ops.kiln.attention_backward(
        dout, dlse, out, lse, ctx.learned, q, k, v, sinks, tables, seed, *ctx.settings, *serving
    )
    own, of_tables = spread(gradients, sinks is not None, ctx.learned, tables)
    # PyTorch takes an empty list for one of tensors, and so wants a list back.
    others: list[Any] = [[] if isinstance(x, list) and not x else None for x in ctx.settings]
    return (*own, of_tables, None, *others, *[None] * len(serving))[: len(ctx.needs_input_grad)]


define(
    "attention",
    f"({_ARGUMENTS}) -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
    _differentiate,
    _save,
)
define(
    "attention_with_max_scores",
    f"({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _forward_with_max_scores,
    _fake_forward_with_max_scores,
    _differentiate,
    _save,
)
define(
    "attention_into", f"(Tensor(a!) out, {_ARGUMENTS}) -> Tensor", _forward_into, _fake_forward_into
)
define(
    "attention_backward",
    f"(Tensor dout, Tensor? dlse, Tensor out, Tensor lse, int[] learned, {_ARGUMENTS}) -> Tensor[]",
    _backward,
    _fake_backward,
    refuse_second_derivative,
)
define(
    "cascade",
    f"({_PREFIX}{_ARGUMENTS}) -> (Tensor, Tensor)",
    _cascade,
    _fake_cascade,
    no_backward("attention with a prefix"),
)
