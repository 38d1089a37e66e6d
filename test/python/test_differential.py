"""A traced function means what PyTorch computes. Each head of a kernel takes one expression."""

import math
import re

import pytest
import torch
from expressions import DTYPES, EXACT, INEXACT, ROWS, ULPS, Drawer, vmapped
from support import DEVICE, TEST_ALL, inputs

import kiln
from kiln._tracing import record

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

HEADS = 24
REFUSALS = "float64|'pow' of integers|does not fit in"
# PyTorch's own devices disagree on whether a number is rounded before it joins a 16-bit float.
DEPENDS_ON_DEVICE = re.compile(r"[-+] \((0\.1|1e-10)\)|\((0\.1|1e-10)\) [-+]")


class Case:
    """An expression, and how far its value at each index is from PyTorch's on the CPU."""

    def __init__(self, drawer, expression):
        self.text = expression.text
        self.function = drawer.function(expression, DEVICE)
        self.expected = vmapped(drawer.function(expression, "cpu"), torch.arange(ROWS))
        self.dtype = self.expected.dtype
        self.allowed = 0 if expression.is_exact else 1 if self.dtype.itemsize == 2 else ULPS
        if self.dtype.is_floating_point:
            info = torch.finfo(self.dtype)
            self.target = self.finite(self.expected).to(DEVICE)
            size = self.target.abs().clamp(min=info.tiny)
            self.unit = torch.ldexp(torch.full_like(size, info.eps), torch.frexp(size).exponent - 1)
        else:
            self.target = self.expected.to(DEVICE)

    @staticmethod
    def finite(x):
        """Gives the infinities and NaN numbers of their own, and makes no decision."""
        x = x.double().clamp(-1e300, 1e300)
        return torch.fmin(x, torch.full_like(x, 2e300))

    def error(self, i):
        value = self.function(i)
        assert value.dtype == self.dtype, self.text
        if not self.dtype.is_floating_point:
            return (value != self.target[i]) * 1000.0
        return ((self.finite(value) - self.target[i]) / self.unit[i]).abs().clamp(max=1000).float()


def draw(drawer, form, dtype=None, depth=0):
    """None if PyTorch refuses every attempt, or Kiln does for one of its stated reasons."""
    for _ in range(4):
        expression = drawer.expression(form, dtype, depth)
        if DEVICE != "cpu" and DEPENDS_ON_DEVICE.search(expression.text):
            continue
        try:
            case = Case(drawer, expression)
        except (RuntimeError, TypeError):
            continue
        try:
            record(lambda b, h, i, j, case=case: case.error(i) > 0, None, torch.device(DEVICE))
        except kiln.TraceError as error:
            assert re.search(REFUSALS, str(error).splitlines()[0]), f"{case.text}: {error}"
        else:
            return case
    return None


def differences(cases):
    """With one key and a query of zeros, the LSE is the score, or -inf for a hidden pair."""

    def by_head(h, values):
        for head, value in enumerate(values):
            chosen = torch.where(h == head, value, chosen) if head else value  # noqa: F821
        return chosen

    def score(s, b, h, i, j):
        return s + by_head(h, [case.error(i) for case in cases])

    def mask(b, h, i, j):
        return by_head(h, [case.error(i) <= case.allowed for case in cases])

    q, k, v = inputs(ROWS, 1, batch=1, heads=len(cases))
    _, errors = kiln.attention(q * 0, k, v, score=score, return_lse=True)
    _, seen = kiln.attention(q * 0, k, v, mask=mask, return_lse=True)
    for case, error, lse in zip(cases, errors[0].cpu(), seen[0].cpu(), strict=True):
        for role, is_right in ("score", error <= case.allowed + 0.01), ("mask", lse > -math.inf):
            if not is_right.all():
                i = int((~is_right).nonzero()[0])
                yield f"{role} {case.text} at {i}: {error[i]:g} ulps from {case.expected[i].item()}"


def check(drawn, least_share=0.9):
    cases = [case for case in drawn if case]
    assert len(cases) >= least_share * len(drawn)
    found = [d for at in range(0, len(cases), HEADS) for d in differences(cases[at : at + HEADS])]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("dtype", DTYPES if TEST_ALL else ["f32"])
def test_every_operation_on_one_dtype(dtype):
    drawer = Drawer(1)
    check([draw(drawer, form, dtype) for form in EXACT + INEXACT], 0.75)


@pytest.mark.parametrize("seed", range(10 if TEST_ALL else 2))
def test_every_operation_on_drawn_dtypes(seed):
    drawer = Drawer(100 + seed)
    check([draw(drawer, form) for form in EXACT + INEXACT])


@pytest.mark.parametrize("seed", range(20 if TEST_ALL else 2))
def test_nested_expressions(seed):
    drawer = Drawer(200 + seed)
    forms = drawer.rng.sample(EXACT + INEXACT, 2 * HEADS)
    check([draw(drawer, form, depth=2) for form in forms])
