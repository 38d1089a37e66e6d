"""Tells cheaply whether tracing the same functions again would give the same trace.

A trace is kept only where that can be proved, by three rules:

1. The functions use only instructions that compute, and that change nothing outside their frames.
2. Every value that they can hold is immutable, a tensor, or a function that obeys these rules.
   Any other object may only be a step on a path such as `self.config.window`, and is never held.
3. They ask a tensor for nothing but its shape, dtype and device. Only kernels read its elements.

Each variable and each path then gets a guard. Whatever falls outside the rules is traced again for
every call, which is slower but never wrong.

Only the bytecode can prove the first two rules. A code object lists its names, but does not tell
`self.width`, which one guard covers, from `self == other` or `self[0]`, which run code that may
read anything. Nor does it show a write or an import. Watching one run misses the reads that Python
makes in C, and tracing at every call costs the host tens of microseconds. An instruction that this
file does not know makes a function unprovable, so a new Python can cost time but not correctness.
"""

import dis
import functools
import inspect
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, get_overridable_functions

from . import Function, Trace, record
from .dispatch import leaves

Read = Callable[[], object]
Guard = tuple[Read, object]  # How to read a variable, and what it was.

_MISSING = object()
_MOST_GUARDS = 128  # Beyond this, checking them is no cheaper than tracing.

# These are exact types, because a subclass may add state.
_IMMUTABLE = {bool, int, float, str, range, types.NoneType, types.EllipsisType}
_IMMUTABLE |= {torch.dtype, torch.device, torch.Size}
_TENSORS = {Tensor, torch.nn.Parameter}
_CALLABLES = {types.FunctionType, functools.partial}

_PURE_BUILTINS = (abs, all, any, bool, divmod, enumerate, float, int, len, max, min, pow, range)
_PURE_CALLS = (*_PURE_BUILTINS, reversed, round, sum, tuple, zip, torch.finfo, torch.iinfo)
_PURE_MODULES = ("math", "_operator")

# The beginnings of the names of instructions, from Python 3.10 on.
_READS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST")
_WRITES = ("STORE_FAST", "STORE_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_COMPUTING = (
    *("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "TO_BOOL"),
    *("BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE", "BUILD_MAP", "LIST_", "DICT_MERGE", "UNPACK_"),
    *("CALL", "PRECALL", "KW_NAMES", "PUSH_NULL", "RETURN_", "RESUME", "NOP", "NOT_TAKEN"),
    *("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_CLOSURE", "COPY", "SWAP", "ROT_", "DUP_TOP"),
    *("MAKE_CELL", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE", "EXTENDED_ARG"),
    *("JUMP_", "POP_JUMP_", "POP_TOP", "POP_ITER", "GET_ITER", "FOR_ITER", "END_FOR"),
    *("GEN_START", "YIELD_VALUE", "RERAISE"),
)

_METADATA = (
    *(Tensor.shape.__get__, Tensor.dtype.__get__, Tensor.device.__get__, Tensor.ndim.__get__),
    *(Tensor.requires_grad.__get__, Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__),
    Tensor.is_floating_point,
)
_metadata_of = operator.attrgetter("shape", "dtype", "device", "requires_grad")


class _Unprovable(Exception):
    pass


class _Path(NamedTuple):
    """A variable, and the attributes that are read straight after it."""

    is_global: bool
    variable: str
    attributes: list[str]


class _Code(NamedTuple):
    """What a code object reads and writes. Local variables are included."""

    paths: list[_Path]
    written: set[str]
    other_attributes: set[str]  # Those of computed values.


@functools.lru_cache(maxsize=1024)
def _read_code(code: types.CodeType) -> _Code:
    result = _Code([], set(), set())
    path = None
    for instruction in dis.get_instructions(code):
        kind, argument = instruction.opname, instruction.argval
        if kind in _ATTRIBUTES:
            if path is None or instruction.is_jump_target:
                path = None
                result.other_attributes.add(argument)
            else:
                path.attributes.append(argument)
            continue
        path = None
        if not kind.startswith(_READS + _WRITES + _COMPUTING):
            raise _Unprovable
        names = argument if isinstance(argument, tuple) else (argument,)  # Some take two.
        if kind.startswith(_WRITES):
            result.written.update(names)
        if kind.startswith(_READS):
            result.paths.extend(_Path(kind == "LOAD_GLOBAL", name, []) for name in names)
            path = result.paths[-1]
    return result


@functools.cache
def _pure_calls() -> set[int]:
    """PyTorch's overridable functions count, because `_TensorWatch` sees each of their calls."""
    of_torch = [f for functions in get_overridable_functions().values() for f in functions]
    return {id(f) for f in (*_PURE_CALLS, *of_torch)}


def _is_stored(owner: object, name: str) -> bool:
    """Reading the attribute runs none of the user's code, as a property would."""
    kind: Any = type(owner)
    if not isinstance(kind.__getattribute__, types.WrapperDescriptorType):
        return False
    found = inspect.getattr_static(owner, name, _MISSING)
    if found is _MISSING:  # A Module keeps its parameters, buffers and children in dicts.
        return getattr(kind, "__getattr__", None) is torch.nn.Module.__getattr__
    plain = types.FunctionType, staticmethod, types.MemberDescriptorType
    return type(found) in plain or not hasattr(type(found), "__get__")


class _Proof:
    """Checks the first two rules, and gathers the guards and the tensors."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self.guards: list[Guard] = []
        self.tensors: set[int] = set()
        self.holds_objects = False  # Whether the guards keep a tensor or an instance alive.
        self._held: dict[object, object] = {}  # Holding them keeps their ids apart.
        self._guarded: dict[object, object] = {}
        self._attached: set[str] = set()
        self._other_attributes: set[str] = set()
        for function in functions:
            is_object = isinstance(type(function).__call__, types.FunctionType)
            if is_object and "__call__" in getattr(function, "__dict__", ()):
                raise _Unprovable
            self._hold(self._attribute(function, "__call__") if is_object else function)
        # What is left must be PyTorch's own attributes of tensors, and not ones that a user set.
        for name in self._other_attributes:
            if name.startswith("_") or name in self._attached or not hasattr(Tensor, name):
                raise _Unprovable

    def _guard(self, owner: object, name: object, read: Read) -> Any:
        key = id(owner), name
        if key not in self._guarded:
            value = self._guarded[key] = read()
            is_method = type(value) is types.MethodType  # Each read makes a new one.
            self.guards.append((lambda: read() == value, True) if is_method else (read, value))
            if len(self.guards) > _MOST_GUARDS:
                raise _Unprovable
        return self._guarded[key]

    def _field(self, owner: object, name: str) -> Any:
        return self._guard(owner, name, functools.partial(getattr, owner, name))

    def _item(self, items: dict[str, Any], name: str) -> Any:
        return self._guard(items, name, functools.partial(items.get, name, _MISSING))

    def _attribute(self, owner: object, name: str) -> Any:
        if not _is_stored(owner, name):
            raise _Unprovable
        self.holds_objects |= not isinstance(owner, (types.ModuleType, types.FunctionType, type))
        return self._field(owner, name)

    def _hold_items(self, items: dict[str, Any]) -> None:
        self._guard(items, len, items.__len__)
        for name in items:
            self._hold(self._item(items, name))

    def _hold(self, value: Any) -> None:
        """The functions may do anything with this value."""
        kind = type(value)
        key = (id(value.__func__), id(value.__self__)) if kind is types.MethodType else id(value)
        if kind in _IMMUTABLE or key in self._held:
            return
        self._held[key] = value
        self.holds_objects |= kind in _TENSORS or kind is types.MethodType
        if kind in _TENSORS or kind in _CALLABLES:
            self._attached |= vars(value).keys()
        if kind in _TENSORS:
            self.tensors.add(id(value))
            metadata = _metadata_of(value)
            self.guards.append((lambda: _metadata_of(value) == metadata, True))
        elif kind is tuple:
            for each in value:
                self._hold(each)
        elif kind is functools.partial:
            self._hold((self._field(value, "func"), self._field(value, "args")))
            self._hold_items(self._field(value, "keywords"))
        elif kind is types.MethodType:
            self._function(value.__func__, value.__self__)
        elif kind is types.FunctionType and not str(value.__module__).startswith("torch"):
            self._function(value)
        elif kind is types.BuiltinFunctionType and value.__module__ in _PURE_MODULES:
            pass
        elif id(value) not in _pure_calls():
            self._function(value)

    def _function(self, function: object, *bound: object) -> None:
        if type(function) is not types.FunctionType:
            raise _Unprovable
        code = self._field(function, "__code__")
        self._hold(self._field(function, "__defaults__"))
        if (keyword_defaults := self._field(function, "__kwdefaults__")) is not None:
            self._hold_items(keyword_defaults)
        if "__wrapped__" in vars(function):  # The tracer takes the keywords from it.
            self._hold(self._field(function, "__wrapped__"))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        variables = {name: self._field(cell, "cell_contents") for name, cell in cells}
        if len(bound) > code.co_argcount:
            raise _Unprovable
        self._code(function, code, variables | dict(zip(code.co_varnames, bound, strict=False)))

    def _code(self, function: Any, code: types.CodeType, variables: dict[str, object]) -> None:
        """`variables` are those whose values come from outside, other than globals."""
        paths, written, other_attributes = _read_code(code)
        if not written.isdisjoint(variables):
            raise _Unprovable
        self._other_attributes |= other_attributes
        for is_global, name, attributes in paths:
            if is_global:
                value = self._item(function.__globals__, name)
                value = self._item(function.__builtins__, name) if value is _MISSING else value
                self._follow(value, attributes)
            elif name in variables:
                self._follow(variables[name], attributes)
            else:
                self._other_attributes.update(attributes)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                shared = {name: variables[name] for name in inner.co_freevars if name in variables}
                self._code(function, inner, shared)

    def _follow(self, value: object, attributes: list[str]) -> None:
        for place, name in enumerate(attributes):
            if type(value) in _IMMUTABLE or (type(value) in _TENSORS and name not in vars(value)):
                self._other_attributes.update(attributes[place:])
                break
            value = self._attribute(value, name)
        self._hold(value)


class _TensorWatch(TorchFunctionMode):
    """Checks the third rule while the functions run."""

    def __init__(self, tensors: set[int]) -> None:
        super().__init__()
        self._tensors = tensors
        self.computed = False

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in _METADATA and not type(result).__module__.startswith(__package__):
            operands = leaves([*args, *(kwargs or {}).values()])
            self.computed |= any(id(x) in self._tensors for x in operands)
        return result


def hold(guards: Sequence[Guard]) -> bool:
    try:
        for read, value in guards:
            if read() is not value:
                return False
    except (AttributeError, ValueError):  # An attribute or a variable has been deleted.
        return False
    return True


def record_guarded(
    mask: Function | None,
    score: Function | None,
    device: torch.device,
    may_hold_objects: bool = True,
) -> tuple[Trace, list[Guard] | None]:
    """The trace holds for as long as each guard reads what it did. None means for one call."""
    functions = [function for function in (mask, score) if function is not None]
    try:
        proof = _Proof(functions)
    except (_Unprovable, AttributeError, ValueError):  # An attribute or a cell may be empty.
        return record(mask, score, device), None
    if proof.holds_objects and not may_hold_objects:
        return record(mask, score, device), None
    with _TensorWatch(proof.tensors) as watch:
        trace = record(mask, score, device)
    if watch.computed or any(id(table) not in proof.tensors for table in trace.tables):
        return trace, None
    if functions:
        proof.guards.append((torch.get_default_dtype, torch.get_default_dtype()))
        if not trace.differentiable:  # It has not been checked for what would stop a gradient.
            proof.guards.append((torch.is_grad_enabled, False))
    return trace, proof.guards
