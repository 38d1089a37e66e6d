"""What only a kernel can see is raised by kiln.check(), or by a later call, and breaks nothing."""

import pytest
import torch
from support import DEVICE, check, inputs, plain, randn

import kiln

pytestmark = pytest.mark.gpu


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def gathered_index():
    table, places = randn(8), integers([3] * 39 + [77])
    kiln.attention(*inputs(), score=lambda s, b, h, i, j: s + table[places[j]])


def page():
    sequences = kiln.Sequences(k_lengths=integers([20]), page_table=integers([[0, 77]]))
    kiln.attention(randn(1, 2, 1, 16), *inputs(16, 16)[1:], sequences=sequences)


def length():
    kiln.attention(*inputs(), sequences=kiln.Sequences(k_lengths=integers([40, 77])))


def offset():
    offsets = integers([0, 10, 77])
    kiln.attention(*inputs(batch=1), sequences=kiln.Sequences(offsets, offsets))


def append():
    new, k, v = inputs(1, 40)
    kiln.append(new, new, k, v, kiln.Sequences(k_lengths=integers([40, 77])))


def rotary_position():
    rotary = kiln.Rotary(randn(16, 8), randn(16, 8))
    kiln.rotate_queries(randn(1, 2, 1, 16), rotary, kiln.Sequences(k_lengths=integers([78])))


@pytest.mark.parametrize("mistake", [gathered_index, page, length, offset, append, rotary_position])
def test_check_raises_a_fault_once_with_its_value(mistake):
    with pytest.raises(kiln.ArgumentError, match=r"\b7[67]\b"):
        mistake()
        kiln.check()
    kiln.check()


def test_a_later_call_raises_a_fault_and_the_next_is_right():
    table, places, qkv = randn(8), integers([77] * 40), inputs(grad=True)

    def score(s, b, h, i, j):
        return s + table[places[j]]

    attend = kiln.Attention(score=score)
    with pytest.raises(kiln.ArgumentError, match="77"):
        attend(*qkv).tolist()  # This waits for the kernel.
        places.copy_(torch.arange(40) % 8)
        attend(*qkv)
    places.copy_(torch.arange(40) % 8)
    check(attend, lambda *x: plain(*x, score=score), qkv)
    kiln.check()
