"""Draws expressions of an index `i` over every traced operation, dtype and kind of tensor view."""

import math
import random
import re
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

ROWS = 64
ULPS = 8  # For an inexact function. A result of 16 bits may be off by one.

DTYPES = {
    "flag": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
WHOLE = [0, 1, -1, 2, -2, 3, 4, 5, -5, 7, 8, 10, 25, 31, 32, 63, 64, 100, -100, 1000]
LIMITS = [127, -128, 255, 257, 2049, 32767, -32768, 2**24 + 1, 2**31 - 1, 1 - 2**31, 2**53 + 1]
THRESHOLDS = [0.1, -0.1, 0.3, 0.5, -0.5, 1.5, 2.5, -2.5, 0.999999, 1.000001, math.pi, -math.pi / 2]
TINY = [-0.0, 1e-4, -1e-6, 1e-10, -1e-10, 1e-20, 6e-8, 1e-39, -1e-44, 1e-310]
HUGE = [20.5, -20.5, 88.5, -100.5, 65504, 1e5, -1e9, 1.7e9 + 1, 1e22, 3e38, math.inf, -math.inf]
NUMBERS = ["True", "1", "2", "3", "-1", "-7", "10", "300", "0.5", "2.0", "-2.5", "0.1", "1e-10"]

VIEWS = [
    "{}[i, 0]",
    "{}[i][1]",
    "{}[i - ROWS, -1]",
    "{}[order[i], i % 4]",
    "{}[:, 1::2][i, i & 1]",
    "{}[..., 2][ROWS - 1 - i]",
    "{}.T[3, i]",
    "{}.flatten()[1:][3 * i]",
    "{}[:, :1].expand(-1, 9)[i, i % 9]",
    "{}[i, 2:3].squeeze()",
    "{}.view(2, 4, 8, 2, 2)[i // 32, i // 8 % 4 - 4, i % 8, 1, i % 2]",
    "{}.view(4, 4, 4, 1, 2, 2).transpose(0, 2)[i % 4, i // 4 % 4, i // 16, 0, 1, 0]",
    "F.embedding(torch.as_tensor(i), {})[2]",
    "{0}[i, 3].where(i > 9, {0}[5, 1])",
]


def _calls(names, *operands):
    return [f"torch.{name}({', '.join(operands)})" for name in names.split()]


# x, y and z are tensors, and n may be a Python number. The casts avoid what C++ leaves undefined.
EXACT = [
    *(f"({{x}} {op} {{n}})" for op in ["+", "-", "*", "/", "&", "|", "^", "<<", ">>"]),
    *(f"({{n}} {op} {{x}})" for op in ["+", "-", "*", "/", "<", "<=", "==", "!=", ">", ">="]),
    *(f"(dividend({{x}}) {op} divisor({{n}}))" for op in ["//", "%"]),
    *(f"(dividend({{n}}) {op} divisor({{x}}))" for op in ["//", "%"]),
    "torch.fmod(dividend({x}), divisor({n}))",
    "torch.div(dividend({x}), divisor({n}), rounding_mode='trunc')",
    *(f"({{x}} ** {exponent})" for exponent in [0, 1, 2, 2.0, -1]),
    "(2 ** bounded({x}).long())",
    "(-{x})",
    "(~{x})",
    *_calls("abs sign square reciprocal floor ceil trunc round frac relu clone", "{x}"),
    *_calls("isnan isinf isfinite isposinf logical_not zeros_like ones_like nan_to_num", "{x}"),
    *_calls("minimum maximum fmin fmax logical_and logical_or logical_xor rsub", "{x}", "{y}"),
    *_calls("clamp_min clamp_max full_like", "{x}", "{n}"),
    "torch.signbit({x}.nan_to_num())",
    "torch.copysign({x}, {y}.nan_to_num())",
    "torch.round({x}.float(), decimals=1)",
    "torch.clamp({x}, {y}, {z})",
    "{x}.clamp(-2, 2.5)",
    "F.hardtanh({x})",
    "F.leaky_relu({x}, 0.25)",
    "torch.where({x} > {y}, {z}, {n})",
    "{x}.masked_fill({y} > 0, {n})",
    "{x}.new_full((), 3)",
    "torch.add({x}, bounded({y}).char(), alpha=2)",
    "({x} * {y} + {z})",
    "{x}.clone().add_({y})",
    *(f"{{x}}.{cast}()" for cast in ["bool", "half", "bfloat16", "float", "double"]),
    *(f"bounded({{x}}).{cast}()" for cast in ["char", "short", "int", "long"]),
    "bounded({x}).long().byte()",
    "({vector} * {x})[1]",
    "({vector} > {n}).any()",
    "({vector} != {x}).all(-1)",
    "{vector}.amax()",
    "{vector}.min()",
    "{vector}[:2].sum()",
    "{vector}[1:3].mean()",
    "torch.stack([{x}, {y}]).amin(0)",
]
INEXACT = [
    *_calls("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt tanh sigmoid sin cos", "{x}"),
    "erf({x})",
    *_calls("tan asin acos atan sinh cosh atanh", "{x}"),
    *_calls("atan2 hypot pow", "{x}", "{y}"),
    *(f"({{x}} ** {exponent})" for exponent in [3, -2, 5, 1.5]),
    "({x}.abs() ** 0.5)",
    "(1.5 ** {x})",
    "F.softplus({x})",
    "F.logsigmoid({x})",
    "F.silu({x}.clamp(min=-80))",
    "F.elu({x})",
    "F.gelu(bounded({x}).abs().clamp(min=1e-4))",
    "F.gelu(bounded({x}).abs().clamp(min=1e-4), approximate='tanh')",
    "bounded({vector}).norm()",
    "torch.linalg.vector_norm(bounded({vector}), 1)",
    "torch.dot(bounded({vector}).abs(), bounded({vector}).abs())",
]


class Expression(NamedTuple):
    text: str
    is_exact: bool


def _table(rng, dtype):
    if dtype.is_floating_point:
        pools = [WHOLE, THRESHOLDS, TINY, [*HUGE, math.nan], [rng.gauss(0, 2) for _ in range(64)]]
    else:
        pools = [WHOLE, WHOLE, LIMITS] if dtype != torch.bool else [[0, 1]]
    values = [rng.choice(rng.choice(pools)) for _ in range(4 * ROWS)]
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    return torch.tensor(values, dtype=wide).to(dtype).view(ROWS, 4)


def _divisor(x):
    """PyTorch's vectorized remainder is NaN where the quotient overflows, so none does here."""
    if isinstance(x, (int, float)):
        return x
    return x * (x.abs() > 1e-12) if x.dtype.is_floating_point else x.masked_fill(x == 0, 1)


def _dividend(x):
    is_float = not isinstance(x, (int, float)) and x.dtype.is_floating_point
    return torch.where(x.abs() > 1e24, x * math.inf, x) if is_float else x


def _bounded(x):
    return x.nan_to_num().clamp(-100, 100) if x.dtype.is_floating_point else x


def _erf(x):
    """On the CPU, PyTorch's own float32 erf is off by 1e-7 even near 0."""
    return x.double().erf().to(x.erf().dtype) if torch.is_tensor(x) else x.erf()


class _AsWithoutVmap(TorchFunctionMode):
    """Gives lone elements a dimension, where vmap would treat them unlike plain PyTorch.

    It would ask a lone index for its value, which it does not have. It would also convert a
    divisor to a lone dividend's dtype, and so divide a uint8 by 255 in place of -1.
    """

    def __torch_function__(self, func, kinds, args=(), kwargs=None):
        if func is torch.Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else args[1:]
            if any(isinstance(x, torch.Tensor) for x in indices):
                return args[0][tuple(x[None] if torch.is_tensor(x) else x for x in indices)][0]
        if func is torch.Tensor.div and not torch.is_tensor(args[1]):
            return func(args[0][None], *args[1:], **(kwargs or {}))[0]
        return func(*args, **(kwargs or {}))


def vmapped(function, *arguments):
    with _AsWithoutVmap():
        return torch.vmap(function)(*arguments)


class Drawer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.tensors = {name: _table(self.rng, dtype) for name, dtype in DTYPES.items()}
        self.tensors["order"] = torch.tensor(self.rng.sample(range(ROWS), ROWS))

    def function(self, expression, device):
        names = {name: x.to(device) for name, x in self.tensors.items()}
        names |= {"torch": torch, "F": F, "ROWS": ROWS, "bounded": _bounded}
        names |= {"dividend": _dividend, "divisor": _divisor, "erf": _erf}
        return eval(f"lambda i: {expression.text}", names)

    def expression(self, form, dtype=None, depth=0):
        """Only the outermost operation may be inexact, so that no error is magnified."""
        rng = self.rng

        def operand(name=None):
            if depth and rng.random() < 0.7:
                inner = rng.choice(EXACT)
                text = self.expression(inner, depth=depth - 1).text
                # Which of 0.0 and -0.0 is the larger varies even on one CPU.
                return f"({text} + False)" if re.search("min|max|clamp|relu|tanh", inner) else text
            if name is None and rng.random() < 0.1:
                return "(i - 20)"
            return rng.choice(VIEWS).format(name or rng.choice([dtype, *DTYPES][dtype is None :]))

        text = form.format(
            x=operand(dtype),
            y=operand(rng.choice([dtype, None])),
            z=operand(dtype),
            n=f"({rng.choice(NUMBERS)})" if rng.random() < 0.5 else operand(),
            vector=f"{dtype or rng.choice(list(DTYPES))}[i]",
        )
        return Expression(text, form in EXACT)
