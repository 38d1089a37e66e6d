"""Shrinks any of transformers' families to a model that the emulator runs in a moment.

All get one head dim, so that they share kernels.
"""

import copy
import dataclasses

import torch
import transformers
from support import DEVICE

VOCABULARY = 128
_MOST_PARAMETERS = 20_000_000

_SIZES = {
    # Widths.
    64: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim "
    "word_embed_proj_dim true_hidden_size intra_bottleneck_size pooler_hidden_size lru_width "
    "intermediate_size ffn_dim d_ff dff n_inner d_inner hidden_dim ffn_hidden_size dim_ff "
    "encoder_ffn_dim decoder_ffn_dim moe_intermediate_size shared_expert_intermediate_size "
    "shared_intermediate_size dense_intermediate_size expert_ffn_hidden_size "
    "intermediate_size_mlp moe_shared_expert_intermediate_size out_hidden_size projection_dim "
    "input_embedding_size output_embedding_size cross_attention_hidden_size entity_emb_size "
    "text_hidden_size audio_hidden_size adapter_in_dim adapter_input_size adapter_out_dim",
    # Head dims, ranks and states.
    16: "head_dim d_kv d_head dim_head kv_channels v_head_dim qk_head_dim global_head_dim "
    "swa_head_dim swa_v_head_dim index_head_dim q_lora_rank kv_lora_rank o_lora_rank "
    "linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_state state_size "
    "ssm_state_size mamba_d_head mamba_head_dim hidden_size_per_layer_input "
    "mamba_chunk_size chunk_size entity_vocab_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads",
    4: "num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads "
    "decoder_attention_heads num_encoder_attention_heads num_decoder_attention_heads "
    "swa_num_attention_heads linear_num_key_heads linear_num_value_heads linear_num_heads "
    "index_n_heads index_block_size",
    # Every token goes to both experts, so that rounding decides nothing.
    2: "num_key_value_heads num_kv_heads swa_num_key_value_heads num_global_key_value_heads "
    "num_experts num_local_experts n_routed_experts moe_num_experts num_experts_per_tok moe_k "
    "moe_topk top_k_experts num_experts_per_token o_groups index_topk_blocks attn_layer_period "
    "encoder_sparse_step decoder_sparse_step",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace attn_layer_offset",
    0: "num_kv_shared_layers",
    # Shorter than the tests' inputs, so that they hide something.
    6: "sliding_window sliding_window_size attention_chunk_size local_attention window_size "
    "attention_window attention_window_size index_topk",
    VOCABULARY: "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size "
    "decoder_vocab_size encoder_vocab_size",
}
_SIZE_OF = {name: size for size, names in _SIZES.items() for name in names.split()}
_DEPTHS = (  # noqa: SIM905
    "num_hidden_layers n_layer n_layers num_layers depth encoder_layers decoder_layers "
    "num_encoder_layers num_decoder_layers"
).split()
_OPTIONAL = {"head_dim", "num_key_value_heads", "sliding_window", "n_routed_experts"}
_OPTIONAL |= {"num_experts_per_tok", "n_group", "topk_group", "vocab_size", "num_experts"}
_OPTIONAL |= {"top_k_experts", "moe_intermediate_size"}


def _sections(*sections):
    return {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [*sections]}
    }


# What the general rules get wrong, by the type of the configuration or of a part of one.
_EXCEPTIONS = {
    "bailing_hybrid": {"head_dim": 16},
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "dory": {
        "num_hidden_layers": 4,
        "n_input_layers": 1,
        "n_output_layers": 1,
        "layer_types": None,
    },
    "diffusion_gemma": {"canvas_length": 16},
    "dots1": {"n_shared_experts": 1},
    "esmc": {"num_key_value_heads": 4},
    "falcon_h1": {"mamba_d_ssm": 128},
    "glm4v_moe_text": _sections(2, 1, 1),
    "glm5_next_text": {"index_kpool": 2},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "kolibri1_1": {"kv_source_layers": None, "index_num_heads": 2, "index_layers": None},
    "layoutlmv3": {"coordinate_size": 12, "shape_size": 8},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "lilt": {"hidden_size": 96, "num_attention_heads": 6},
    "longcat_flash": {"head_dim": 8, "zero_expert_num": 0},
    "mamba2": {"num_heads": 8},
    "perceiver": {"d_latents": 64, "num_self_attends_per_block": 1},
    "qwen4_exp_text": {
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 6,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {"axial_pos_embds": False},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "attention_head_dim": 32,
    },
    "zaya": {"num_experts_per_tok": 1},
}
for _family in "cosmos3_edge glm4v glm_ocr hunyuan_vl qwen2_vl qwen2_5_vl qwen2_5_omni".split():  # noqa: SIM905
    _EXCEPTIONS[f"{_family}_text"] = _sections(2, 3, 3)
for _family in "ernie4_5_vl_moe_text", "glm_image_text", "paddleocr_vl_text":
    _EXCEPTIONS[_family] = _sections(3, 3, 2)
for _family in (
    "gemma4_text",
    "gemma4_unified_text",
    "diffusion_gemma_text",
    "embedding_gemma2_text",
):
    _EXCEPTIONS[_family] = {"global_head_dim": 16}


def _layers_to_keep(lists, depth):
    """The first layer of each kind, and at least two."""
    kinds = [str([each[i] for each in lists if isinstance(each[i], str)]) for i in range(depth)]
    firsts = sorted({kinds.index(kind) for kind in kinds})[:4]
    return firsts if len(firsts) > 1 else [0, depth - 1]


def _shrunk_options(config):
    names = {field.name for field in dataclasses.fields(config)} | set(vars(config))
    values = {name: vars(config)[name] for name in names if name in vars(config)}
    options = {}
    depth = next((values[name] for name in _DEPTHS if type(values.get(name)) is int), 0)
    lists = {n: x for n, x in values.items() if isinstance(x, list) and len(x) == depth > 2}
    kept = _layers_to_keep(lists.values(), depth) if lists else [0, 1]
    for name, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            options[name] = type(value)(**_shrunk_options(value))
        elif value == 0 and type(value) is int:
            options[name] = 0  # It turns a part off.
        elif name in lists and name not in _SIZE_OF:
            options[name] = [value[i] for i in kept]
        elif name in _DEPTHS and type(value) is int:
            options[name] = len(kept)
        elif name in _SIZE_OF and (type(value) is int or (value is None and name in _OPTIONAL)):
            options[name] = _SIZE_OF[name]
        elif name.endswith(("token_id", "token_index")) and type(value) is int:
            options[name] = min(value, 2 if name[:3] in ("pad", "bos", "eos", "dec") else 3)
        elif name == "pad_token_id":
            options[name] = 0
    if "kv_lora_rank" in options:  # Latent attention has no groups, and rotates half of a head.
        options["num_key_value_heads"] = 4
        if values.get("head_dim") == values.get("qk_rope_head_dim"):
            options.pop("head_dim", None)
    return options | copy.deepcopy(_EXCEPTIONS.get(config.model_type, {}))


def tiny_config(family, **options):
    default = transformers.AutoConfig.for_model(family)
    return type(default)(**_shrunk_options(default) | options)


def tiny_model(config, implementation, head="AutoModelForCausalLM", dtype=torch.float32):
    """Its weights are the same for every implementation, and so large that attention matters."""

    def build():
        make = getattr(transformers, head).from_config
        return make(copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32)

    with torch.device("meta"):
        if (count := build().num_parameters()) > _MOST_PARAMETERS:
            raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = build()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() > 1 and weight.numel() and weight.is_floating_point():
                weight.normal_(std=max(weight.shape[-1], weight[0].numel(), 16) ** -0.5)
            elif weight.is_floating_point():
                # A gate that starts at 0 would hide its branch.
                weight.add_(torch.randn_like(weight), alpha=0.0 if weight.any() else 0.1)
    return model.to(DEVICE, dtype).eval()


def round_only_attention(monkeypatch):
    """Lets a float32 model run on Kiln, so that it differs from eager by attention's rounding
    alone. That is far too little to hide a wrong mask."""
    functions = transformers.AttentionInterface._global_mapping
    forward = functions["kiln"]

    def in_half(module, query, key, value, *args, **kwargs):
        if value.dtype != torch.float32:
            return forward(module, query, key, value, *args, **kwargs)
        out, _ = forward(module, query.half(), key.half(), value.half(), *args, **kwargs)
        return out.float(), None

    monkeypatch.setitem(functions, "kiln", in_half)


def assert_close_by_token(actual, expected, tolerance=0.01):
    assert actual.shape == expected.shape
    actual, expected = actual.float(), expected.float()
    error = ((actual - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-6)).max()
    assert error <= tolerance, f"a token is off by {error:.3g} of its length"


def generated_logits(model, tokens, steps=3, **options):
    """[batch, steps, vocabulary]. Each step is made to choose one token, whatever nearly ties."""

    def choose_five(_, scores):
        return torch.zeros_like(scores).index_fill(1, tokens.new_tensor([5]), 1)

    result = model.generate(
        tokens,
        max_new_tokens=steps,
        do_sample=False,
        logits_processor=[choose_five],
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(result.logits, 1)
