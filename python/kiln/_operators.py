"""What the package's operators share, and how derivatives that Kiln lacks are refused."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.module_tracker import ModuleTracker

from ._errors import ArgumentError

_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
_LIBRARY = torch.library.Library("kiln", "FRAGMENT")

# PyTorch has no public way to ask this.
is_transforming = torch._C._are_functorch_transforms_active


def define(
    name: str,
    schema: str,
    real: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    save: Callable[..., None] | None = None,
) -> None:
    """Unlike torch.library.custom_op, this does not import Dynamo, which takes seconds. An
    operator that changes an argument can have no `backward`."""
    operator = f"kiln::{name}"
    torch.library.define(operator, schema, tags=_TAGS)
    torch.library.impl(operator, ("cpu", "cuda"), real)
    torch.library.register_fake(operator, fake)
    if backward is not None:
        torch.library.register_autograd(operator, backward, setup_context=save)
        for key in ("AutogradCPU", "AutogradCUDA"):
            kernel = _in_reverse_mode_only(torch.library.get_kernel(operator, key))
            _LIBRARY.impl(name, kernel, key, with_keyset=True)


def _in_reverse_mode_only(kernel: Any) -> Callable[..., Any]:
    """The kernel that register_autograd makes would drop tangents without a word."""

    def checked(keys: Any, *arguments: Any) -> Any:
        refuse_tangents(*arguments)
        if is_transforming() and needs_gradient(*arguments):
            raise ArgumentError(
                "torch.func cannot differentiate Kiln's calls; use torch.autograd.grad"
            )
        return kernel.call_boxed(keys, *arguments)

    return checked


def _tensors_in(arguments: Any) -> list[Tensor]:
    flat = [x for each in arguments for x in (each if isinstance(each, list) else [each])]
    return [x for x in flat if isinstance(x, Tensor)]


def needs_gradient(*arguments: object) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in _tensors_in(arguments))


def refuse_gradient(what: str) -> NoReturn:
    raise ArgumentError(
        f"{what} has no gradient; call it under torch.no_grad(), or detach its inputs"
    )


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise ArgumentError(
        "Kiln has no second derivatives, which a gradient penalty or a Hessian-vector product "
        "needs; compute this attention with plain PyTorch operations"
    )


def refuse_lost_history() -> None:
    """For a backward's operator. Under create_graph=True it runs with gradients on only if none of
    its inputs has a history, which a compiled graph cuts. Its results would pass for constants."""
    if torch.is_grad_enabled() and ModuleTracker().is_bw:
        raise ArgumentError(
            "Kiln has no second derivatives, and a compiled backward cannot keep track of that "
            "under create_graph=True; leave that out, or do not compile this call"
        )


def is_in_forward_mode() -> bool:
    """PyTorch has no public way to ask this."""
    return bool(forward_ad._current_level >= 0)


def refuse_tangents(*arguments: object) -> None:
    # In a compiled graph, a tangent may have been lost before it gets here.
    if is_in_forward_mode() and (
        torch.compiler.is_compiling()
        or any(forward_ad.unpack_dual(x).tangent is not None for x in _tensors_in(arguments))
    ):
        raise ArgumentError(
            "Kiln has no forward-mode derivatives; use a backward pass, or compute this attention "
            "with plain PyTorch operations"
        )


def no_backward(what: str) -> Callable[..., NoReturn]:
    """For an operator that a program saved by torch.export may call with gradients on."""
    return lambda *_: refuse_gradient(what)


class _Undifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, refuse: Callable[[], None], work: Callable[[], Any], *_: Any) -> Any:
        ctx.refuse = refuse
        return work()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> None:
        ctx.refuse()


def without_gradient(what: str, work: Callable[[], Any], *inputs: object) -> Any:
    """The result of `work`, which raises if it is differentiated with respect to `inputs`."""
    refuse_tangents(*inputs)
    if not needs_gradient(*inputs):
        return work()
    if torch.compiler.is_compiling():
        refuse_gradient(what)
    return _Undifferentiable.apply(lambda: refuse_gradient(what), work, *inputs)


def first_derivatives(work: Callable[[], Any], *inputs: object) -> Any:
    """The gradients that `work` computes from `inputs`, which raise if they are differentiated.

    PyTorch's once_differentiable looks only at the incoming gradients, which are constants where
    the loss is linear in the output. So `inputs` must hold the saved tensors too.
    """
    refuse_tangents(*inputs)
    if not needs_gradient(*inputs):
        return work()
    return _Undifferentiable.apply(refuse_second_derivative, lambda: tuple(work()), *inputs)
