"""Turns a trace's text into kernels, and decides which of its numbers are compiled in."""

import ctypes
import functools
import os
import threading
import urllib.parse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ._c_api import kiln_options
from ._enums import DTYPES, FIELDS, OPS
from ._errors import ArgumentError
from ._library import Handle, check, lib
from ._tracing.recorder import LARGEST_INDEX, TEXT_TAG, TEXT_VERSION, UNKNOWN_LOCATION, Location

Number = int | float

_REALS = {"float": "float32", "double": "float64"}
_NUMBERS = ("int", *_REALS)
_MOST_PROGRAMS = 256
_MOST_KERNELS, _MOST_KERNELS_WITH_BLOCKS = 32, 16  # For each program.

# A child that was forked while another thread held this would wait for it forever.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

# A constant operand of these makes much better code than a scalar does.
_PREFER_CONSTANTS = {
    "multiply",
    "divide",
    "modulo",
    "shift_left",
    "shift_right",
    "and",
    "or",
    "pow",
}
_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
_NOT_DIFFERENTIABLE = {"to_int", "floor", "rint", "contains", *_COMPARISONS}
_KEEP_NON_NEGATIVE = {"add", "multiply", "divide", "min", "or", "xor", "shift_right"}


@dataclass(frozen=True)
class Step:
    op: str
    words: list[str]
    operands: list[int]
    location: Location | None


def _parse(text: str) -> Step:
    code, _, source = text.partition(" @")
    line, _, file = source.partition(":")
    op, *rest = code.split()
    count = 2 if op == "read" else op in ("field", "bool", "index", *_NUMBERS)
    location = (os.fsdecode(urllib.parse.unquote_to_bytes(file)), int(line)) if source else None
    return Step(op, rest[:count], [int(word) for word in rest[count:]], location)


def _version_and_steps(text: str) -> tuple[int, str]:
    if not text.startswith(TEXT_TAG):
        return 1, text
    header, _, steps = text.partition(";")
    version = int(header.removeprefix(TEXT_TAG))
    if version > TEXT_VERSION:
        raise ArgumentError(
            f"this program's mask and score functions have version {version}, and this Kiln reads "
            f"up to version {TEXT_VERSION}; update Kiln"
        )
    return version, steps


def _integer_dtype(number: Number) -> str:
    if not -(2**63) <= number < 2**63:
        raise ArgumentError(f"the captured integer {number} does not fit in 64 bits")
    return "int32" if -(2**31) <= number < 2**31 else "int64"


class Program:
    """A trace's text, parsed. A call's numbers are its integers and then its reals."""

    def __init__(self, text: str) -> None:
        self.version, steps = _version_and_steps(text)
        self.steps = [_parse(step) for step in steps.split(";") if step]
        self.integer_count = sum(step.op in ("int", "index") for step in self.steps)
        self._differentiable_tables = self._find_differentiable_tables()
        self.costly = self._places_among(
            s.operands for s in self.steps if s.op in _PREFER_CONSTANTS
        )
        self.costly |= self._places_among(
            self.steps[s.operands[0]].operands[-1:] for s in self.steps if s.op == "contains"
        )
        self.divisors = self._places_among(s.operands[1:] for s in self.steps if s.op == "divide")

    def place_of(self, step: Step) -> int:
        return int(step.words[0]) + (self.integer_count if step.op in _REALS else 0)

    def learned_tables(self, need_gradients: Sequence[bool]) -> list[int]:
        return sorted(place for place in self._differentiable_tables if need_gradients[place])

    def _places_among(self, operand_lists: Iterable[list[int]]) -> set[int]:
        steps = [self.steps[operand] for operands in operand_lists for operand in operands]
        return {self.place_of(step) for step in steps if step.op in _NUMBERS}

    def _find_differentiable_tables(self) -> set[int]:
        reached = {index for index, step in enumerate(self.steps) if step.op == "score"}
        tables = set()
        for index, step in reversed(list(enumerate(self.steps))):
            if index not in reached or step.op in _NOT_DIFFERENTIABLE:
                continue
            if step.op != "read":
                reached.update(step.operands)
            elif "float" in step.words[1]:
                tables.add(int(step.words[0]))
        return tables


class KernelSets:
    """Each set of kernels that has been made for a program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._kernels: list[Kernels] = []

    def find(self, numbers: Sequence[Number], locations: Sequence[Location]) -> "Kernels":
        with _lock:
            blocks = self._block_sizes(numbers)
            has_room = len(self._kernels) < _MOST_KERNELS_WITH_BLOCKS
            serving = [kernels for kernels in self._kernels if kernels.serves(numbers)]
            for kernels in serving:
                if blocks.isdisjoint(kernels.scalars):
                    return kernels
            if serving and not has_room:
                return serving[0]
            scalars = self._scalars_for(numbers, blocks if has_room else set())
            self._kernels.append(Kernels(self.program, numbers, scalars, locations))
            del self._kernels[:-_MOST_KERNELS]
            return self._kernels[-1]

    def _block_sizes(self, numbers: Sequence[Number]) -> set[int]:
        """The places of divisors that may be a block mask's sizes. Kernels fit their tiles to one
        only if it is a constant."""
        return {
            s
            for s in self.program.divisors
            if s < self.program.integer_count and numbers[s] % 16 == 0
        }

    def _scalars_for(self, numbers: Sequence[Number], constant: set[int]) -> dict[int, str]:
        """The functions' numbers start as constants. Once one changes, it becomes a scalar, and so
        do all that lose little by it, since they may be derived from the same variable."""
        if not self._kernels:
            return {
                self.program.place_of(step): "int32"
                for step in self.program.steps
                if step.op == "index"
            }
        last, scalars = self._kernels[-1], {}
        for step in self.program.steps:
            if (
                step.op not in ("index", *_NUMBERS)
                or (place := self.program.place_of(step)) in constant
            ):
                continue
            if place in self.program.costly and last.constants.get(place) == numbers[place]:
                continue
            if step.op in _REALS:
                scalars[place] = _REALS[step.op]
            else:
                is_wide = last.scalars.get(place) == "int64"
                scalars[place] = "int64" if is_wide else _integer_dtype(numbers[place])
        return scalars


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def kernel_sets_of(text: str) -> KernelSets:
    return KernelSets(Program(text))


def program_of(text: str) -> Program:
    return kernel_sets_of(text).program


class Kernels:
    """A program with some numbers compiled in, and the rest, `scalars`, bound at launch.

    Wrapping a negative index takes the table's extent, which is bound at launch too. Without
    `wraps`, such an index is outside its table.
    """

    def __init__(
        self,
        program: Program,
        numbers: Sequence[Number],
        scalars: dict[int, str],
        locations: Sequence[Location],
        wraps: bool = True,
    ) -> None:
        self.program = program
        self.scalars = scalars
        self.constants = {place: n for place, n in enumerate(numbers) if place not in scalars}
        builder = _Builder(self, wraps)
        self.variant = builder.build(locations)
        self.extents = builder.extents
        self._handles: dict[object, Handle] = {}
        self.prepared_backwards: set[object] = set()  # The kinds of call that have begun one.

    def serves(self, numbers: Sequence[Number]) -> bool:
        return all(numbers[place] == n for place, n in self.constants.items()) and all(
            dtype != "int32" or _integer_dtype(numbers[place]) == "int32"
            for place, dtype in self.scalars.items()
        )

    def handle(
        self,
        kind: str,
        deterministic: bool,
        splits: int = 0,
        batch_invariant: bool = False,
        schedule: str = "",
        backward_schedule: str = "",
    ) -> Handle:
        """`kind` is "attention" or "cascade"."""
        key = kind, deterministic, splits, batch_invariant, schedule, backward_schedule
        if key not in self._handles:
            options = kiln_options(ctypes.sizeof(kiln_options), deterministic=deterministic)
            options.splits, options.batch_invariant = splits, batch_invariant
            options.schedule = schedule.encode()
            options.backward_schedule = backward_schedule.encode()
            self._handles.setdefault(key, Handle(kind, self.variant.value, options))
        return self._handles[key]


class _Builder:
    """Replays a program through the C API."""

    def __init__(self, kernels: Kernels, wraps: bool) -> None:
        self.extents: dict[str, tuple[int, int]] = {}  # A scalar's table and dimension.
        self._kernels = kernels
        self._wraps = wraps
        self._handle = Handle("builder")
        self._expressions: list[int] = []
        self._non_negative: set[int] = set()
        self._parameters: dict[str, int] = {}

    def build(self, locations: Sequence[Location]) -> Handle:
        results = {"mask": 0, "score": 0}
        for index, step in enumerate(self._kernels.program.steps):
            file, line = step.location or (locations[index] if locations else UNKNOWN_LOCATION)
            check(lib.kiln_builder_locate(self._handle.value, os.fsencode(file), line))
            if step.op in results:
                results[step.op] = self._expressions[step.operands[0]]
            self._expressions.append(0 if step.op in results else self._lower(step))
            if self._is_non_negative(step):
                self._non_negative.add(index)
        return Handle("variant", self._handle.value, results["mask"], results["score"])

    def _make(self, kind: str, *arguments: object) -> int:
        result = ctypes.c_uint64()
        make = getattr(lib, f"kiln_expr_{kind}")
        check(make(self._handle.value, *arguments, result))
        return result.value

    def _apply(self, op: str, *operands: int) -> int:
        return self._make("apply", OPS[op], *operands, *[0] * (3 - len(operands)))

    def _parameter(self, kind: str, name: str, dtype: str, *rank: int) -> int:
        if name not in self._parameters:
            self._parameters[name] = self._make(kind, name.encode(), DTYPES[dtype], *rank)
        return self._parameters[name]

    def _lower(self, step: Step) -> int:
        if step.op == "field":
            return self._make("field", FIELDS[step.words[0]])
        if step.op == "bool":
            return self._make("bool", int(step.words[0]))
        if step.op in _NUMBERS:
            place = self._kernels.program.place_of(step)
            if place in self._kernels.scalars:
                return self._parameter("scalar", f"number{place}", self._kernels.scalars[place])
            if step.op == "int":
                _integer_dtype(self._kernels.constants[place])
            return self._make(step.op, self._kernels.constants[place])
        if step.op == "index":
            scalar = self._parameter("scalar", f"number{step.words[0]}", "int32")
            # This changes no value, but tells the compiler the range.
            bounds = self._make("int", 0), self._make("int", LARGEST_INDEX)
            return self._apply("clamp", scalar, *bounds)
        if step.op == "read":
            place = int(step.words[0])
            indices = [self._wrapped(index, place, dim) for dim, index in enumerate(step.operands)]
            indices = indices or [self._make("int", 0)]
            table = self._parameter("table", f"table{place}", step.words[1], len(indices))
            array = (ctypes.c_uint64 * len(indices))(*indices)
            return self._make("read", table, array, len(indices))
        operands = [self._expressions[operand] for operand in step.operands]
        if step.op.startswith("shift") and step.operands[1] not in self._non_negative:
            # In PyTorch a negative count shifts every bit out.
            operands[1] = self._unless_negative(operands[1], self._make("int", 64))
        if step.op == "contains":
            return self._make("contains", *operands)
        return self._apply(step.op, *operands)

    def _unless_negative(self, expression: int, replacement: int) -> int:
        is_negative = self._apply("less", expression, self._make("int", 0))
        return self._apply("select", is_negative, replacement, expression)

    def _wrapped(self, index: int, place: int, dim: int) -> int:
        expression = self._expressions[index]
        if index in self._non_negative or not self._wraps:
            return expression
        name = f"table{place}_extent{dim}"
        self.extents[name] = place, dim
        extent = self._parameter("scalar", name, "int32")
        return self._unless_negative(expression, self._apply("add", expression, extent))

    def _is_non_negative(self, step: Step) -> bool:
        known = [operand in self._non_negative for operand in step.operands]
        if step.op == "field":
            return step.words[0] not in ("q_pos", "score")
        if step.op == "int":
            return self._kernels.constants.get(self._kernels.program.place_of(step), -1) >= 0
        if step.op in ("max", "and"):
            return any(known)
        if step.op in ("modulo", "select"):
            return all(known[1:])
        return step.op in ("abs", "index") or (step.op in _KEEP_NON_NEGATIVE and all(known))
