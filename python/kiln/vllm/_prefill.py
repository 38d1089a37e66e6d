"""The prompts of a latent-attention model, whose keys and values vLLM expands for each head."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backends.mla.prefill import MLAPrefillBackend

from .._sequences import Sequences
from ._tensors import packed
from ._variants import Kind, attention_of


class KilnPrefill(MLAPrefillBackend):
    """vLLM asks for the new tokens and for each chunk of their context, and merges the results."""

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    def run_prefill_new_tokens(
        self, q: Tensor, k: Tensor, v: Tensor, return_softmax_lse: bool, **_: object
    ) -> Tensor | tuple[Tensor, Tensor]:
        offsets = self._prefill_metadata.query_start_loc
        out, lse = self._attend(q, k, v, Sequences(offsets, offsets), causal=True)
        return (out, lse) if return_softmax_lse else out

    def run_prefill_context_chunk(
        self, *, q: Tensor, k: Tensor, v: Tensor, chunk: Any = None, chunk_idx: int = 0, **_: object
    ) -> tuple[Tensor, Tensor]:
        if chunk is None:  # vLLM 0.26 numbers its chunks, and each has all the queries.
            prefill = self._prefill_metadata
            offsets = prefill.query_start_loc, prefill.chunked_context.cu_seq_lens[chunk_idx]
        else:
            offsets = chunk.query_start_loc, chunk.cu_seq_lens
        return self._attend(q, k, v, Sequences(*offsets), causal=False)

    def compile(self, tokens: int, offsets: Tensor) -> None:
        """Runs both kinds of call on that many rows, of sequences that are all empty."""
        dtype, dim = self.vllm_config.model_config.dtype, self.qk_nope_head_dim
        q, v = (
            torch.zeros(tokens, self.num_heads, columns, dtype=dtype, device=offsets.device)
            for columns in (dim + self.qk_rope_head_dim, self.v_head_dim)
        )
        for causal in True, False:
            self._attend(q, q, v, Sequences(offsets, offsets), causal)

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, sequences: Sequences, causal: bool
    ) -> tuple[Tensor, Tensor]:
        """It always gives the LSE, which halves the kernels to compile."""
        out = q.new_empty(*q.shape[:2], v.shape[2])
        _, lse = attention_of(Kind(causal=causal))(
            packed(q), packed(k), packed(v), scale=self.scale, return_lse=True,
            sequences=sequences, out=packed(out),
        )  # fmt: skip
        return out, lse[0]
