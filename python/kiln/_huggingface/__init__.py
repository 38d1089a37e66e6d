"""attn_implementation="kiln" for Hugging Face's transformers.

A model must compute what it does with "eager". transformers asks for a mask once a step, and gets
one that stands for eager's (mask.py) but is only a function (pattern.py). Each layer hands it to
the attention function (forward.py), which traces it for the first layer and keeps the trace.
"""

import importlib.abc
import importlib.util
import inspect
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_REGISTRY_MODULE = "transformers.modeling_utils"


def _register() -> None:
    if importlib.util.find_spec("transformers.masking_utils") is None:
        return  # A version that is too old must refuse the name.
    from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

    if "q_offset" not in inspect.signature(sdpa_mask).parameters:
        return
    from transformers.modeling_utils import AttentionInterface

    from . import building, forward, mask, paged

    AttentionInterface.register("kiln", forward.attention_forward)
    AttentionInterface.register("paged|kiln", paged.paged_attention_forward)
    AttentionMaskInterface.register("kiln", mask.create_mask)
    building.check_models()


class _RegisterAfterImport(importlib.abc.MetaPathFinder):
    """Waits for transformers, since importing it here would cost every program seconds."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _REGISTRY_MODULE:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _REGISTRY_MODULE:  # A loader may serve other modules too.
                    _register()

            spec.loader.exec_module = execute_and_register
        return spec  # type: ignore[no-any-return]


def register_on_import() -> None:
    if _REGISTRY_MODULE in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _RegisterAfterImport())
