"""Plain calls, kiln.Attention and kiln.Plan keep their work only while it is provably current."""

import collections
import dataclasses
import functools
import itertools
import math
import operator
import sys
import types
import weakref

import numpy
import pytest
import torch
from support import DEVICE, causal, check, inputs, plain
from torch.nn.attention.flex_attention import and_masks

import kiln
from kiln import _attention, _plan
from kiln._tracing import record
from kiln._tracing.recent import recall_or_record

WIDTH = 3
SETTINGS = types.ModuleType("settings")


def window(b, h, i, j, width=3):
    return i - j < width


def keyword_window(b, h, i, j, *, width=3):
    return i - j < width


def global_width():
    return WIDTH


def within(width):
    """A mask whose width is whatever `width()` gives."""
    return lambda b, h, i, j: i - j < width()


def copy_of(function):
    copy = types.FunctionType(function.__code__, globals(), argdefs=function.__defaults__)
    copy.__kwdefaults__ = dict(function.__kwdefaults__ or {})
    return copy


@dataclasses.dataclass
class Window:
    width: int = 3

    def __call__(self, b, h, i, j):
        return i - j < self.width

    def nested(self, b, h, i, j):
        return i - j < sum(self.width for _ in range(1))

    @property
    def hidden(self):
        return vars(self)["width"]


class Proxy:
    def __init__(self):
        self.values = {"width": 3}

    def __getattr__(self, name):
        return self.values[name]


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("width", torch.tensor(3, device=DEVICE))

    def forward(self, b, h, i, j):
        return i - j < self.width


def cases(patch):
    """Masks of width 3, each with a change that makes it 9, and whether its trace is kept."""
    shared, layer, proxy = Window(), Layer(), Proxy()
    partial = functools.partial(window, width=3)
    positional, keyword = copy_of(window), copy_of(keyword_window)
    number, row, array = torch.tensor(3, device=DEVICE), torch.zeros(3), numpy.array([3])
    table, counts = torch.full((40,), 3, device=DEVICE), torch.arange(12, device=DEVICE)[None]
    items, calls = {"width": 3}, itertools.chain([3, 3], itertools.repeat(9))
    pair = collections.namedtuple("Pair", "items")(items)
    slots = type("Slots", (), {"__slots__": ("width",)})()
    slots.width = SETTINGS.width = positional.size = row.width = 3

    class Defaults:
        width = 3

    defaults, this_module = Defaults(), sys.modules[__name__]

    def nine(b, h, i, j):
        return i - j < 9

    always_nine = property(lambda _: 9)

    def put(owner, name="width", value=9):
        return lambda: patch.setattr(owner, name, value, raising=False)

    def assign(tensor, value):
        return lambda: setattr(tensor, "data", value.to(tensor.device))

    kept = {
        "a partial's keyword": (partial, lambda: partial.keywords.update(width=9)),
        "a keyword added": (p := functools.partial(window), lambda: p.keywords.update(width=9)),
        "a default": (positional, put(positional, "__defaults__", (9,))),
        "a keyword's default": (keyword, lambda: keyword.__kwdefaults__.update(width=9)),
        "reloaded code": (positional, put(positional, "__code__", nine.__code__)),
        "a helper's global": (within(global_width), put(this_module, "WIDTH")),
        "a module's attribute": (within(lambda: SETTINGS.width), put(SETTINGS)),
        "a constant of math": (within(lambda: math.floor(math.pi)), put(math, "pi", 9.5)),
        "a shadowed builtin": (within(lambda: abs(3)), put(this_module, "abs", (6).__add__)),
        "a callable object": (shared, put(shared)),
        "a replaced __call__": (shared, put(Window, "__call__", lambda _, *x: nine(*x))),
        "a bound method": (shared.nested, put(shared)),
        "a class's attribute": (within(lambda: Defaults.width), put(Defaults)),
        "a shadowed attribute": (within(lambda: defaults.width), put(defaults)),
        "a new property": (within(lambda: defaults.width), put(Defaults, value=always_nine)),
        "a slot": (within(lambda: slots.width), put(slots)),
        "a buffer": (layer.forward, put(layer, value=number * 3)),
        "a tensor's attribute": (within(lambda: row.width), put(row)),
        "a shape, by resize_": (within(lambda: row.shape[0]), lambda: row.resize_(9)),
        "a length, by .data": (within(lambda: len(row)), assign(row, torch.zeros(9))),
        "a table, by .data": (lambda b, h, i, j: i - j < table[j], assign(table, table * 3)),
        "a table's dtype": (lambda b, h, i, j: i - j < table[j], assign(table, table * 3.0)),
        "a number, by .data": (within(lambda: number), lambda: number.data.fill_(9)),
        "combined masks": (and_masks(partial, partial), lambda: partial.keywords.update(width=9)),
        "the default dtype": (
            within(lambda: 3 if torch.finfo().max < 1e39 else 9),
            lambda: torch.set_default_dtype(torch.float64),
        ),
    }  # fmt: skip
    traced_again = {
        "a property": (within(lambda: shared.hidden), put(shared)),
        "__getattr__": (within(lambda: proxy.width), lambda: proxy.values.update(width=9)),
        "getattr": (within(lambda: getattr(shared, "wid" + "th")), put(shared)),
        "an attrgetter": (within(lambda: operator.attrgetter("width")(shared)), put(shared)),
        "an object's ==": (within(lambda other=Window(): 3 if shared == other else 9), put(shared)),  # noqa: B008
        "either object": (within(lambda: (defaults, shared)[1].width), put(shared)),
        "an aliased function": (within(lambda f=positional: f.size), put(positional, "size")),
        "a dict": (within(lambda: items["width"]), lambda: items.update(width=9)),
        "a named tuple": (within(lambda: pair.items["width"]), lambda: items.update(width=9)),
        "an array": (within(lambda: int(array[0])), lambda: array.fill(9)),
        "an iterator": (within(calls.__next__), lambda: None),
        "a module's hook": (layer, lambda: layer.register_forward_hook(lambda _, x, y: nine(*x))),
        "item": (within(lambda: number.item()), lambda: number.data.fill_(9)),
        "int": (within(lambda: int(number)), lambda: number.data.fill_(9)),
        "range": (within(lambda: len(range(number))), lambda: number.data.fill_(9)),
        "a slice's bound": (
            lambda b, h, i, j: i - j < counts[b, number:][0], lambda: number.data.fill_(9)
        ),
        "a branch": (within(lambda: 3 if number < 5 else 9), lambda: number.data.fill_(9)),
        "a stride": (within(lambda: row.stride(0) * 3), assign(row, torch.zeros(9)[::3])),
        "the generator": (within(lambda: torch.initial_seed() + 3), lambda: torch.manual_seed(6)),
    }  # fmt: skip
    return {name: (*case, name in kept) for name, case in (kept | traced_again).items()}


@pytest.fixture
def traces(monkeypatch):
    """The traces that calls have used."""
    used, run = [], _attention.run
    monkeypatch.setattr(_attention, "run", lambda trace, *x: used.append(trace) or run(trace, *x))
    yield used
    torch.set_default_dtype(torch.float32)


@pytest.mark.versions
@pytest.mark.parametrize("name", cases(None))
def test_a_prepared_variant_sees_every_change(name, monkeypatch, traces):
    mask, change, is_kept = cases(monkeypatch)[name]
    attend, qkv = kiln.Attention(mask), inputs(batch=1, heads=1)
    before, again = attend(*qkv), attend(*qkv)
    assert (traces[0] is traces[1]) == is_kept
    change()
    for out, width in ((before, 3), (again, 3), (attend(*qkv), 9)):
        assert torch.equal(out, kiln.attention(*qkv, mask=functools.partial(window, width=width)))


def plain_trace(mask):
    """What a plain call would run, which must be what tracing gives now."""
    device = torch.empty(0, device=DEVICE).device
    got, want = recall_or_record(mask, None, device), record(mask, None, device)
    assert (got.text(), got.integers, got.reals) == (want.text(), want.integers, want.reals)
    assert len(got.tables) == len(want.tables) and all(map(torch.equal, got.tables, want.tables))
    return got


@pytest.mark.versions
@pytest.mark.parametrize("name", [name for name in cases(None) if name != "an iterator"])
def test_a_plain_call_sees_every_change(name, monkeypatch, traces):
    mask, change, _ = cases(monkeypatch)[name]
    for step in (change, lambda: None):
        for _ in range(3):
            plain_trace(mask)
        step()


@pytest.mark.versions
@pytest.mark.parametrize(
    "make",
    [
        lambda x: lambda b, h, i, j: i - j < x,
        lambda x: lambda b, h, i, j, x=x: i - j < x,
        lambda x: lambda b, h, i, j, *, x=x: i - j < x,
        lambda x: lambda b, h, i, j, pair=(0, x): i - j < pair[1],
        lambda x: functools.partial(window, width=x),
    ],
)
def test_functions_that_are_made_anew_share_a_trace_only_if_they_capture_the_same(make):
    values = 1, 1.0, True, 0.0, -0.0, 5000
    rounds = [[plain_trace(make(x)) for x in values] for _ in range(3)]
    assert all(map(operator.is_, rounds[1], rounds[2]))
    assert len(set(map(id, rounds[2]))) == len(values)


@pytest.mark.versions
def test_autocast_changes_no_trace():
    def mask(b, h, i, j):
        return torch.nn.functional.prelu(i - j + 0.0, h + 0.5) < 257

    outside = plain_trace(mask).text()
    with torch.autocast("cpu"):
        assert plain_trace(mask).text() == outside


def test_a_lambda_in_a_loop_is_traced_only_at_first(traces):
    qkv = inputs(batch=1, heads=1)
    outs = [kiln.attention(*qkv, mask=lambda b, h, i, j: i - j < 3) for _ in range(4)]
    assert traces[1] is traces[3] and torch.equal(outs[0], outs[3])


@pytest.mark.parametrize("make", [lambda: torch.tensor(3, device=DEVICE), Layer])
def test_a_plain_call_keeps_no_tensor_or_model_alive(make):
    SETTINGS.held = make()
    is_layer, held = isinstance(SETTINGS.held, Layer), weakref.ref(SETTINGS.held)
    mask = within((lambda: SETTINGS.held.training) if is_layer else (lambda: SETTINGS.held))
    for _ in range(3):
        plain_trace(mask)
    del SETTINGS.held
    assert held() is None


def test_a_deleted_attribute_raises_as_it_would_untraced():
    settings = types.SimpleNamespace(width=3)
    attend, qkv = kiln.Attention(within(lambda: settings.width)), inputs(batch=1, heads=1)
    out = attend(*qkv)
    del settings.width
    with pytest.raises(AttributeError, match="width"):
        attend(*qkv)
    settings.width = 3
    assert torch.equal(attend(*qkv), out)


@pytest.fixture
def plans(monkeypatch):
    """Gains an entry for each plan that is made to be kept."""
    made, handle = [], _plan.Handle
    monkeypatch.setattr(_plan, "Handle", lambda *x: made.append(None) or handle(*x))
    return made


def check_planned(mask, plan, length=200):
    check(
        lambda *x: kiln.attention(*x, mask=mask, plan=plan),
        lambda *x: plain(*x, mask=mask),
        inputs(length, length, batch=1, heads=1),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_a_plan_follows_writes_that_no_version_counter_sees(mode):
    with mode():
        documents, plan = torch.arange(300, device=DEVICE) // 128, kiln.Plan()
        for _ in range(2):
            check_planned(lambda b, h, i, j: documents[i] == documents[j], plan, 300)
            documents.data.zero_()


def test_a_plan_is_shared_and_does_not_grow(plans):
    def stripes(b, h, i, j):
        return causal(b, h, i, j) & ((i * j) % 3 == 0)

    plan = kiln.Plan()
    for length in (200, 200, 90, 200):
        check_planned(stripes, plan, length)
    assert len(plans) == 2
    for length in range(70, 80):
        check_planned(stripes, plan, length)
    assert len(plan._plans) == 4
