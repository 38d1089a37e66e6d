"""`kiln.append` by slots."""

import pytest
import torch
from support import DEVICE, randn

import kiln

SLOTS = [17, -1, 0, 47, 5]


def append(k, v, cache, slots):
    kiln.append(k, v, cache[..., :32], cache[..., 32:], slots=slots)


@pytest.mark.parametrize("compiled", [False, True])
def test_tokens_reach_their_slots(compiled):
    k, v = randn(2, 1, 5, 2, 32).transpose(2, 3)
    cache = randn(3, 16, 2, 64).transpose(1, 2)
    expected = cache.clone()
    for token, slot in enumerate(SLOTS):
        if slot >= 0:
            expected[slot // 16, :, slot % 16] = torch.cat([k, v], -1)[0, :, token]
    run = torch.compile(append, fullgraph=True, backend="aot_eager") if compiled else append
    run(k, v, cache, torch.tensor(SLOTS, device=DEVICE))
    assert torch.equal(cache, expected)


def test_wrong_slots_are_named():
    new, cache = randn(1, 2, 1, 32), randn(3, 2, 16, 64)
    with pytest.raises(kiln.ArgumentError, match=r"slots\[0\] is 48"):
        append(new, new, cache, torch.tensor([48], device=DEVICE))
        kiln.check()
    with pytest.raises(kiln.ArgumentError, match="slots must be a tensor"):
        append(new, new, cache, [0])
    with pytest.raises(kiln.ArgumentError, match="either sequences or slots"):
        append(new, new, cache, None)
