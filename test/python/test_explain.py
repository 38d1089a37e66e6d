"""kiln.explain. The C++ tests hold its counts against kernels and pictures."""

import xml.etree.ElementTree

import pytest
import torch
from support import DEVICE, causal

import kiln


def test_a_long_mask_is_explained_with_nothing_compiled():
    ids = torch.arange(131072, device=DEVICE) // 4096

    def mask(b, h, i, j):
        same = ids[i] == ids[j]
        return same & ((i - j) % 4 == 0)

    before = kiln.stats()["compiles"]
    found = kiln.explain(mask, 131072)
    assert kiln.stats()["compiles"] == before
    assert found.is_exact and found.partial == found.visited == found.tiles // 32
    assert found.longest_row == 4096 // found.tile_k
    assert found.useful == pytest.approx(0.25, abs=0.002)
    assert found.costliest_line == f"{__file__}:{mask.__code__.co_firstlineno + 2}"
    assert repr(found).endswith("return same & ((i - j) % 4 == 0)")
    page = xml.etree.ElementTree.fromstring(f"<p>{found._repr_html_()}</p>")
    assert page.find("pre").text == found.text and page.find("div/{*}svg") is not None


def test_the_order_is_reported():
    def mask(b, h, i, j):
        return ((i - j).abs() <= 2048) & ((i - j) % 4 == 0)

    found, stored = kiln.explain(mask, 8192), kiln.explain(mask, 8192, schedule="order=0")
    assert found.order.endswith(" x 1 in a grid of 2048 x 4") and found.order in repr(found)
    assert stored.order == "as stored" and found.useful > 3 * stored.useful


def test_the_head_the_lengths_and_the_schedule_count():
    def mask(b, h, i, j, q_pos):
        return (j <= q_pos) & (j >= 256 * h - 64 * b)

    found = kiln.explain(
        mask, 256, 1024, head=2, sequence=1, dim=64, schedule="tile_m=128,tile_n=32"
    )
    assert (found.tile_q, found.tile_k, found.tiles) == (128, 32, 64)
    assert (found.visited, found.partial, found.longest_row) == (14 + 18, 8, 18)
    assert found.useful == sum(range(769 - 448, 1025 - 448)) / (32 * 128 * 32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"q_len": -1}, "q_len must be an integer from 0"),
        ({"kv_len": 2**21}, "at most 1048576"),
        ({"heads": 2, "head": 2}, "with a head 2"),
        ({"heads": 3, "kv_heads": 2}, "heads"),
        ({"schedule": None}, "must be a string"),
        ({"mask": lambda b, h, i, j: torch.ones(64, device="meta")[j] > 0}, "on meta"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.explain(**{"mask": causal, "q_len": 64} | arguments)
