"""What a call asks for, apart from its tensors and where their tokens are."""

from typing import Any, NamedTuple

from torch import Tensor

from ..._errors import ArgumentError

# These choose among FlashAttention's kernels and schedules.
_TUNING = ("fa_version", "max_seqlen_q", "pack_gqa", "scheduler_metadata", "sm_margin", "ver")
# vLLM's names for what FlashAttention-3 and SGLang call otherwise.
_SYNONYMS = {"q_v": "qv", "s_aux": "sinks"}
# Engines pass these on every call. Kiln supports only the value that turns each off.
_TURNED_OFF = {
    "aux_tensor_leading_dims": None,
    "aux_tensors": None,
    "block_sparse_tensors": None,
    "cp_rank": 0,
    "cp_tot_seqused_k": None,
    "cp_world_size": 1,
    "dynamic_causal": None,
    "mask_mod": None,
    "num_heads_q": None,
    "only_qv": False,
    "output_scale": None,
}


class Options(NamedTuple):
    softmax_scale: float | None
    causal: bool
    window_size: Any
    softcap: float
    alibi_slopes: Tensor | None
    dropout_p: float = 0.0
    deterministic: bool = False
    return_attn_probs: bool = False
    # FlashAttention-3's, and its forks'.
    return_softmax_lse: bool = False
    num_splits: int = 0
    attention_chunk: int = 0
    qv: Tensor | None = None
    q_descale: Tensor | None = None
    k_descale: Tensor | None = None
    v_descale: Tensor | None = None
    sinks: Tensor | None = None
    out: Tensor | None = None
    is_version_3: bool = False  # It gives an empty row an LSE of -inf, and version 2 +inf.

    def reach(self) -> tuple[int, int]:
        """How far a query sees to its left and to its right. -1 is without bound."""
        left, right = (-1, -1) if self.window_size is None else self.window_size
        right = 0 if self.causal else right
        return -1 if left is None or left < 0 else left, -1 if right is None or right < 0 else right


_KEYWORDS = Options._fields[Options._fields.index("return_softmax_lse") : -1]


def with_keywords(options: Options, keywords: dict[str, Any], implies_3: bool = False) -> Options:
    """Adds the keywords that FlashAttention-2 lacks. `implies_3` says that the function has itself
    taken one of them."""
    if not keywords and not implies_3:
        return options
    given: dict[str, Any] = {"is_version_3": keywords.get("fa_version") != 2}
    for keyword, value in keywords.items():
        name = _SYNONYMS.get(keyword, keyword)
        if name in _KEYWORDS:
            if value is not None:
                given[name] = value
        elif name in _TURNED_OFF:
            if value is not None and (isinstance(value, Tensor) or value != _TURNED_OFF[name]):
                raise ArgumentError(f"{name} is not supported; it must be {_TURNED_OFF[name]}")
        elif name not in _TUNING:
            raise ArgumentError(f"{name} is not an argument that Kiln knows for this function")
    if keywords.get("q_v") is not None and options.softmax_scale is None:
        raise ArgumentError("q_v needs softmax_scale, since the engines' defaults for it differ")
    if given.get("num_splits", 0) > 1:
        given["num_splits"] = 0  # Engines pass a bound, with which they size their CUDA graphs.
    return options._replace(**given)
