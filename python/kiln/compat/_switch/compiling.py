"""Makes compiled code follow the switch.

Dynamo's graph names SDPA however the switch stands, and only the back end finds out what that is.
So the code needs a guard on the switch, and the caches on disk need a key that tells the two apart.
"""

import functools
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import get_current_node
from torch._guards import CompileContext

from . import state

_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CACHE_TAG = "+kiln"


def _depend_on_switch() -> None:
    translator, config = InstructionTranslator.current_tx(), torch.compiler.config
    is_on = CallFunctionNoArgsSource(AttrSource(translator.import_source(state.__name__), "is_on"))
    install_guard(is_on.make_guard(GuardBuilder.EQUALS_MATCH))
    graph = translator.output
    if state.is_on() and "call_user_compiler" not in vars(graph):
        tagged = config.patch(cache_key_tag=config.cache_key_tag + _CACHE_TAG)
        graph.call_user_compiler = tagged(graph.call_user_compiler)


def is_unguarded() -> bool:
    """Inductor makes calls of SDPA out of other operations, in graphs that Dynamo did not guard."""
    return (
        CompileContext.try_get() is not None
        and get_current_node() is None
        and not torch.compiler.config.cache_key_tag.endswith(_CACHE_TAG)
    )


def _traced_sdpa(*arguments: Any, **keywords: Any) -> Any:
    if get_current_node() is not None:  # Dynamo is adding a call to its graph.
        _depend_on_switch()
    return _SDPA._op_dk(_COMPOSITE, *arguments, **keywords)


@functools.cache
def watch() -> None:
    """This lasts, since code that is compiled while the switch is off needs the guard too. It is
    in the dispatcher that only tracing uses, and changes no graph."""
    _SDPA.py_impl(_COMPOSITE)(_traced_sdpa)
    torch._dynamo.reset_code_caches()  # What was compiled so far has no guard.
