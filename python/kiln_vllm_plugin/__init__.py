"""Tells vLLM where Kiln's back end is.

Every vLLM process runs this, so it is outside the package `kiln`, which only those that choose the
back end then load.
"""

from vllm.v1.attention.backends.mla.prefill.registry import (
    MLAPrefillBackendEnum,
    register_mla_prefill_backend,
)
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend


def register() -> None:
    """Another plugin keeps any name that it has taken."""
    if not AttentionBackendEnum.CUSTOM.is_overridden():
        register_backend(AttentionBackendEnum.CUSTOM, "kiln.vllm.ModelBackend")
    if not MLAPrefillBackendEnum.CUSTOM.is_overridden():
        register_mla_prefill_backend(MLAPrefillBackendEnum.CUSTOM, "kiln.vllm.KilnPrefill")
