"""An attention back end for vLLM, which finds it by itself. docs/guides/vllm.md is its manual."""

from vllm.config import get_current_vllm_config_or_none

from ._backend import KilnBackend, KilnLatentBackend
from ._prefill import KilnPrefill

__all__ = ["KilnBackend", "KilnLatentBackend", "KilnPrefill"]


def __getattr__(name: str) -> type:
    """vLLM lets a plugin name one class, but latent attention needs its own. So `ModelBackend`
    is the one for the model that vLLM is building."""
    if name != "ModelBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    config = get_current_vllm_config_or_none()
    is_latent = config and config.model_config and config.model_config.use_mla
    return KilnLatentBackend if is_latent else KilnBackend
