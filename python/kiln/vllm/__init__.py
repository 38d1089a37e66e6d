"""An attention back end for vLLM, which finds it by itself. docs/vllm.md is its manual."""

from ._backend import KilnBackend

__all__ = ["KilnBackend"]
