"""Attention in which each query has a list of keys."""

import functools

import pytest
import torch
from serving_support import ints, offsets
from support import DEVICE, TEST_ALL, check, inputs, plain, randn
from torch.utils.flop_counter import FlopCounterMode

import kiln

thorough = pytest.mark.skipif(not TEST_ALL, reason="compiles kernels of its own")


def lists(batch, heads, queries, top, keys):
    return torch.randint(-3, keys, (batch, heads, queries, top), dtype=torch.int32, device=DEVICE)


def listed(q, k, v, *, indices, **options):
    """A key that is listed n times has log(n) added to its score."""
    counts = (indices[..., None] == torch.arange(k.shape[2], device=DEVICE)).sum(3)
    bias = counts.repeat_interleave(q.shape[1] // counts.shape[1], dim=1).log()
    return plain(q, k, v, score=lambda s, b, h, i, j: s + bias[b, h, i, j], **options)


def grouped(**options):
    return inputs(3, 20, heads=4, kv_heads=2, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_a_query_attends_to_its_list(compiled):
    def attend(q, k, v, indices):
        return kiln.attention(q, k, v, indices=indices, return_lse=True)

    ours = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    for indices in lists(2, 2, 3, 9, 20), lists(2, 1, 9, 3, 20).mT:
        reference = functools.partial(listed, indices=indices, return_lse=True)
        check(functools.partial(ours, indices=indices), reference, grouped(grad=True))


def test_a_prepared_call_follows_new_lists_and_their_absence():
    attend, qkv = kiln.Attention(), grouped()
    for indices in lists(2, 2, 3, 9, 20), lists(2, 2, 3, 9, 20):
        ours = functools.partial(attend, indices=indices, return_lse=True)
        check(ours, functools.partial(listed, indices=indices, return_lse=True), qkv)
    check(attend, plain, qkv)


def test_wrong_indices_are_errors():
    qkv, indices = grouped(), lists(2, 2, 3, 9, 20)
    for wrong, message in (indices.long(), "i32"), (indices[0], "q_len, top"), ([1], "a list"):
        with pytest.raises(kiln.ArgumentError, match=f"indices.*{message}"):
            kiln.attention(*qkv, indices=wrong)
    indices[1, 0, 2, 4] = 20
    kiln.attention(*qkv, indices=indices, return_lse=True)
    with pytest.raises(kiln.ArgumentError, match=r"holds 20 for query 2.*only 20 keys"):
        kiln.check()


def test_flops_are_those_of_the_lists():
    qkv = [x.to("meta") for x in grouped()]
    with FlopCounterMode(display=False) as counter:
        kiln.attention(*qkv, indices=lists(2, 2, 3, 9, 20).to("meta"))
    assert counter.get_total_flops() == 2 * (2 * 4 * 3 * 9) * (16 + 16)


@thorough
def test_a_latent_cache_gets_the_gradients_of_keys_and_values():
    indices = lists(1, 1, 2, 40, 30)
    check(
        lambda q, cache: kiln.attention(q, cache, cache[..., :512], indices=indices),
        lambda q, cache: listed(q, cache, cache[..., :512], indices=indices),
        [randn(1, 8, 2, 576, grad=True), randn(1, 1, 30, 576, grad=True)],
    )


@thorough
def test_a_saved_program_takes_lists_with_sequences():
    class Layer(torch.nn.Module):
        def forward(self, q, k, v, indices, q_offsets, k_lengths):
            sequences = kiln.Sequences(q_offsets=q_offsets, k_lengths=k_lengths)
            return kiln.attention(q, k, v, indices=indices, sequences=sequences)

    qkv = inputs(3, 20, batch=1, grad=True)
    rest = lists(1, 1, 3, 9, 15), offsets([3]), ints([15])
    program = torch.export.export(Layer(), (*qkv, *rest)).module()
    check(lambda *x: program(*x, *rest), functools.partial(listed, indices=rest[0]), qkv)


@thorough
def test_kernels_for_lists_are_exported(tmp_path):
    path = tmp_path / "lists.kiln"
    kiln.Attention().export(path, *grouped(), indices=lists(2, 2, 3, 9, 20), backward=True)
    assert b"backward in bf16, dim 16, v_dim 16, group 2, indices" in path.read_bytes()
