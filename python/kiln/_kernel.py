"""Users' own kernels as PyTorch calls them. Programs saved by torch.export name the schemas of the
operators kiln::kernel and kiln::kernel_into, which may only gain defaults."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._autograd import count_dispatch_modes
from ._dispatch import PLAIN_TYPES
from ._errors import ArgumentError
from ._library import check, lib
from ._operators import (
    define,
    is_transforming,
    needs_gradient,
    refuse_lost_history,
    refuse_tangents,
)
from ._routine import DTYPES, Parameter, Signature, empty_output, encoded, find, load

Path = str | os.PathLike[str]


class Kernel:
    """A kernel of your own, or a sequence of them, from a C++ file or an exported one.

    `name` chooses among the functions that the file offers by KILN_ROUTINE, and `constants` are
    what that function reads from its `Constants`. `schedule` changes the kernels' schedules, and
    `flags` go to the C++ compiler. The build is cached on disk.
    """

    def __init__(
        self,
        path: Path,
        name: str = "",
        /,
        *,
        schedule: str = "",
        flags: Sequence[str] = (),
        **constants: int | float | torch.dtype,
    ) -> None:
        settings = [f"{key}={_spell(key, value)}" for key, value in sorted(constants.items())]
        path = os.path.abspath(os.path.expanduser(path))
        self._signature = load(path, name, settings, schedule, _as_list(flags)).signature

    def __call__(self, /, **arguments: Any) -> Any:
        """Takes tensors and scalars by name, and runs on their device's current stream. Returns the
        declared outputs: None, a tensor or a tuple. One that is passed is written in place."""
        outputs = _call(self._signature, _checked(self._signature, arguments))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def export(self, path: Path, targets: Sequence[str] = ()) -> None:
        """Writes the kernels, with any backward, to a file that runs with no compiler."""
        names, handle = encoded(",".join(_as_list(targets))), find(self._signature.key).handle
        check(lib.kiln_routine_export(handle.value, names, encoded(os.path.expanduser(path))))

    def report(self) -> str:
        """For each kernel: its registers and shared memory, and the compiler's remarks by line."""
        routine = find(self._signature.key)
        return routine.report() + (routine.backward.report() if routine.backward else "")

    def __repr__(self) -> str:
        taken, outputs = _required(self._signature), self._signature.outputs
        return f"<kiln.Kernel {self._signature.name}({_names(taken)}) -> ({_names(outputs)})>"


def _as_list(words: Sequence[str]) -> list[str]:
    return words.split() if isinstance(words, str) else list(words)


def _spell(name: str, constant: object) -> str:
    for word, dtype in DTYPES.items():
        if constant is dtype:
            return word
    if isinstance(constant, (int, float)):
        return str(float(constant) if isinstance(constant, float) else int(constant))
    raise ArgumentError(
        f"the constant '{name}' must be an int, a float or one of Kiln's dtypes, not {constant!r}"
        + ("; tensors go to the call" if isinstance(constant, Tensor) else "")
    )


def _names(parameters: Sequence[Parameter]) -> str:
    return ", ".join([parameter.name for parameter in parameters])


def _required(signature: Signature) -> tuple[Parameter, ...]:
    return (*signature.inputs, *signature.in_place, *signature.integers, *signature.reals)


def _checked_number(parameter: Parameter, x: Any) -> Any:
    is_real = parameter.dtype.is_floating_point
    if is_real and isinstance(x, (int, float, torch.SymInt, torch.SymFloat)):
        return float(x)
    if not isinstance(x, (int, torch.SymInt)):
        wanted = "a float" if is_real else "an int"
        raise ArgumentError(f"'{parameter.name}' must be {wanted}, not a {type(x).__name__}")
    if not -(2**63) <= x < 2**63:
        raise ArgumentError(f"'{parameter.name}' is {x}, which does not fit 64 bits")
    return int(x) if isinstance(x, bool) else x


def _check_tensor(parameter: Parameter, x: Any) -> None:
    name = parameter.name
    if not isinstance(x, Tensor):
        raise ArgumentError(f"'{name}' must be a tensor, not a {type(x).__name__}")
    if x.is_nested or x.layout != torch.strided:
        raise ArgumentError(f"'{name}' must be a dense tensor, and not sparse or nested")
    if x.dtype != parameter.dtype:
        raise ArgumentError(f"'{name}' must be {parameter.dtype}, not {x.dtype}")
    if x.dim() != parameter.rank:
        raise ArgumentError(
            f"'{name}' must have rank {parameter.rank}, but its shape is {list(x.shape)}"
        )
    if x.device.type not in ("cuda", "cpu", "meta"):
        raise ArgumentError(f"'{name}' is on {x.device}; move it to a CUDA device or to the CPU")


def _checked(signature: Signature, arguments: Mapping[str, Any]) -> dict[str, Any]:
    required = _required(signature)
    known = {parameter.name: parameter for parameter in (*required, *signature.outputs)}
    checked, leader = {}, ""
    for name, x in arguments.items():
        if name not in known:
            raise ArgumentError(
                f"'{signature.name}' has no parameter '{name}'; it has {', '.join(known)}"
            )
        if known[name].rank == 0:
            checked[name] = _checked_number(known[name], x)
        elif x is not None or known[name] in required:
            _check_tensor(known[name], x)
            checked[name], leader = x, leader or name
            if x.device != checked[leader].device:
                raise ArgumentError(
                    f"'{name}' is on {x.device}, but '{leader}' is on {checked[leader].device}; "
                    "put all of a call's tensors on one device"
                )
    missing = [parameter for parameter in required if parameter.name not in checked]
    if missing:
        raise ArgumentError(f"the call of '{signature.name}' lacks {_names(missing)}")
    if not leader:
        raise ArgumentError(
            f"'{signature.name}' has no input that tells its device; pass an output"
        )
    return checked


def _needs_operator(tensors: list[Tensor]) -> bool:
    """A plain call spares itself the dispatcher, which takes longer than the launch."""
    return bool(
        torch.compiler.is_compiling()
        or count_dispatch_modes()
        or is_transforming()
        or torch.jit.is_tracing()
        or any(type(x) not in PLAIN_TYPES or x.is_meta for x in tensors)
    )


def _call(signature: Signature, arguments: dict[str, Any]) -> list[Tensor]:
    def values_of(parameters: Sequence[Parameter]) -> list[Any]:
        return [arguments[parameter.name] for parameter in parameters]

    tensors = [x for x in arguments.values() if isinstance(x, Tensor)]
    refuse_tangents(tensors)
    read = values_of(signature.inputs), values_of(signature.integers), values_of(signature.reals)
    is_direct, key = not _needs_operator(tensors), signature.key
    if len(tensors) == len(signature.inputs):
        if is_direct and needs_gradient(tensors):
            return list(KernelFunction.apply(key, read[1:], *read[0]))
        return (_run if is_direct else torch.ops.kiln.kernel)(key, *read)

    if needs_gradient(tensors):
        raise ArgumentError(
            f"this call of '{signature.name}' writes in place, and so has no gradient, but one of "
            "its tensors requires one; pass no output, or call under torch.no_grad()"
        )
    for output in signature.outputs:
        if output.name not in arguments:
            arguments[output.name] = empty_output(output, arguments, tensors[0])
    written = values_of((*signature.in_place, *signature.outputs))
    (_run_into if is_direct else torch.ops.kiln.kernel_into)(key, written, *read)
    return values_of(signature.outputs)


def _by_name(signature: Signature, inputs: Any, integers: Any, reals: Any) -> dict[str, Any]:
    parameters = (*signature.inputs, *signature.integers, *signature.reals)
    return {p.name: x for p, x in zip(parameters, (*inputs, *integers, *reals), strict=True)}


def _empty_outputs(key: str, inputs: list[Tensor], *numbers: Any) -> list[Tensor]:
    signature = find(key).signature
    arguments = _by_name(signature, inputs, *numbers)
    return [empty_output(output, arguments, inputs[0]) for output in signature.outputs]


def _launch(key: str, written: list[Tensor], *read: Any) -> None:
    routine = find(key)
    signature = routine.signature
    if routine.is_backward:
        refuse_lost_history()
    names = (parameter.name for parameter in (*signature.in_place, *signature.outputs))
    routine.launch(_by_name(signature, *read) | dict(zip(names, written, strict=True)))


def _run(key: str, *read: Any) -> list[Tensor]:
    outputs = _empty_outputs(key, *read)
    _launch(key, outputs, *read)
    return outputs


def _run_into(key: str, written: list[Tensor], *read: Any) -> None:
    torch.autograd.graph.increment_version(written)
    _launch(key, written, *read)


def _save(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.key, tensors, *ctx.numbers = inputs
    routine = find(ctx.key)
    if routine.backward is None:
        return
    signature, wanted = routine.signature, {p.name for p in routine.backward.signature.inputs}
    outputs = {p.name: x for p, x in zip(signature.outputs, output, strict=True)}
    known = {p.name: x for p, x in zip(signature.inputs, tensors, strict=True)} | outputs
    ctx.saved_names = [name for name in known if name in wanted]
    ctx.save_for_backward(*(known[name] for name in ctx.saved_names))
    # The gradients that the backward takes, each with the shape of the zeros that stand for none.
    ctx.shapes = {f"d{n}": x.shape for n, x in outputs.items() if f"d{n}" in wanted - known.keys()}
    ctx.mark_non_differentiable(*(x for n, x in outputs.items() if f"d{n}" not in ctx.shapes))
    ctx.set_materialize_grads(False)
    ctx.device = output[0].device


def _input_gradients(ctx: Any, gradients: Sequence[Tensor | None], needed: Sequence[bool]) -> Any:
    routine = find(ctx.key)
    signature = routine.signature
    if routine.backward is None:
        raise ArgumentError(
            f"'{signature.name}' is a backward, and Kiln has no second derivatives"
            if routine.is_backward
            else f"'{signature.name}' has no gradient; give its Routine a backward, or detach its "
            "inputs"
        )
    backward = routine.backward.signature
    computed = [parameter.name for parameter in backward.outputs]
    for parameter, is_needed in zip(signature.inputs, needed, strict=True):
        if is_needed and f"d{parameter.name}" not in computed:
            raise ArgumentError(
                f"'{parameter.name}' requires a gradient, but '{backward.name}' has no output "
                f"'d{parameter.name}'; add that, or detach the tensor"
            )

    arguments = _by_name(signature, [None] * len(signature.inputs), *ctx.numbers)
    arguments |= zip(ctx.saved_names, ctx.saved_tensors, strict=True)
    for output, gradient in zip(signature.outputs, gradients, strict=True):
        if (name := f"d{output.name}") in ctx.shapes:
            if gradient is None:
                gradient = torch.zeros(ctx.shapes[name], dtype=output.dtype, device=ctx.device)
            arguments[name] = gradient
    results = _call(backward, {p.name: arguments[p.name] for p in _required(backward)})
    by_name = dict(zip(computed, results, strict=True))
    return [by_name.get(f"d{p.name}") for p in signature.inputs]


class KernelFunction(torch.autograd.Function):
    """What kiln::kernel does, for a plain call that needs a gradient."""

    @staticmethod
    def forward(ctx: Any, key: str, numbers: Any, *inputs: Tensor) -> Any:
        outputs = _run(key, inputs, *numbers)
        _save(ctx, (key, inputs, *numbers), outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, None, *_input_gradients(ctx, gradients, ctx.needs_input_grad[2:])


def _differentiate(ctx: Any, gradients: list[Tensor | None]) -> Any:
    # PyTorch takes an empty list for one of tensors, and so wants a list back.
    of_numbers: list[Any] = [None if numbers else [] for numbers in ctx.numbers]
    return None, _input_gradients(ctx, gradients, ctx.needs_input_grad[1]), *of_numbers


_READ = "Tensor[] inputs, SymInt[] integers, float[] reals"
define("kernel", f"(str key, {_READ}) -> Tensor[]", _run, _empty_outputs, _differentiate, _save)
define("kernel_into", f"(str key, Tensor(a!)[] written, {_READ}) -> ()", _run_into, lambda *_: None)
