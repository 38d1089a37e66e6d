"""Calls that are described once, for all the layers whose tensors differ only in their addresses.

Outside a full CUDA graph, the host's time for each layer can decide that of a step.
"""

from torch import Tensor

from .._attention import Attention
from .._c_api import kiln_append_call, kiln_tensor
from .._call import Call, fill, stream_of
from .._dispatch import variant_of
from .._library import check, lib
from .._plan import StepPlan
from .._sequences import serving_of
from ._tensors import keys_and_values, named_scales, packed

_MOST_APPENDS = 64  # Steps bring any number of tokens.
_appends: dict[object, tuple[kiln_append_call, list[kiln_tensor]]] = {}


class _PlannedCall(Call):
    def __init__(
        self, planner: str, attention: Attention, scale: float, tensors: dict[str, Tensor]
    ) -> None:
        q, self.planner = tensors["q"], planner
        self._trace = attention._trace(q.device)  # The trace holds the tables.
        serving = serving_of(None, None, 0, attention._batch_invariant)
        variant = variant_of(self._trace)
        super().__init__(variant, {**tensors}, self._trace.tables, serving=serving)
        self.set_options(scale, 0.0, None)
        self.struct.stream = stream_of(q.get_device())
        self._plan = StepPlan(self)
        self.struct.plan = self._plan._handle.value


class StepCalls(dict[object, _PlannedCall]):
    """One step's attention. The first layer of each kind plans for the rest, so a graph plans at
    each replay. The builder could not: a drafter may replay a graph for shapes that it never built.
    """

    def attend(self, layer: str, attention: Attention, scale: float, **tensors: Tensor) -> None:
        """The tensors have the names of a kiln_call's fields, and `q` is the first."""
        key = attention, *[(x.shape, x.stride()) for x in tensors.values()]
        call = self.get(key)
        if call is None or call.planner == layer:
            call = self[key] = _PlannedCall(layer, attention, scale, tensors)
        for name, x in tensors.items():
            call.tensors[name].data = x.data_ptr()
        call.struct.stream = stream_of(tensors["q"].get_device())
        check(lib.kiln_forward(call.struct))


def write_slots(
    key: Tensor, value: Tensor, cache: Tensor, slots: Tensor, scales: tuple[Tensor, ...]
) -> None:
    sources = key, value, slots, *scales, cache
    layout = key.device, *[(x.shape, x.stride(), x.dtype) for x in sources]
    # A call is out of the dictionary while it is in use, so no other thread can change it.
    kept = _appends.pop(layout, None)
    call, tensors = kept or _describe_append(key, value, cache, slots, scales)
    for tensor, x in zip(tensors, sources):  # noqa: B905
        tensor.data = x.data_ptr()
    tensors[-1].data = cache.data_ptr() + key.shape[2] * cache.element_size()
    call.stream = stream_of(key.get_device())
    check(lib.kiln_append(call))
    _appends[layout] = call, tensors


def _describe_append(
    key: Tensor, value: Tensor, cache: Tensor, slots: Tensor, scales: tuple[Tensor, ...]
) -> tuple[kiln_append_call, list[kiln_tensor]]:
    if len(_appends) >= _MOST_APPENDS:
        _appends.clear()
    count, call = min(len(key), len(slots)), kiln_append_call()  # vLLM may pad either.
    tensors = {"new_k": packed(key[:count]), "new_v": packed(value[:count]), "slots": slots[:count]}
    tensors |= named_scales(*scales)
    tensors |= zip(("k", "v"), keys_and_values(cache, key.shape[2]), strict=True)
    return call, list(fill(call, tensors).values())
