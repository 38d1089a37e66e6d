"""Tells vLLM where Kiln's back end is.

Every vLLM process runs this, so it is outside the package `kiln`, which only those that choose the
back end then load.
"""

from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend


def register() -> None:
    if not AttentionBackendEnum.CUSTOM.is_overridden():  # Another plugin keeps the name.
        register_backend(AttentionBackendEnum.CUSTOM, "kiln.vllm.KilnBackend")
