"""Deals, from their plans alone. each_dealt_rank.py runs them."""

import pickle

import pytest
import torch
from dealt_masks import MASKS, counts_of, visible_tiles
from support import DEVICE, causal

import kiln
from kiln.distributed import Deal
from kiln.distributed._dealt import _stages


@pytest.mark.parametrize("make", MASKS)
def test_a_deal_counts_what_every_pair_shows(make):
    mask = make(3072)
    deal = Deal(mask, 3072, ranks=3, chunk=256)
    assert sorted(sum(deal.chunks, [])) == list(range(12))  # noqa: RUF017
    assert (deal.tiles, deal.received) == counts_of(deal, visible_tiles(mask, 3072))
    assert pickle.loads(pickle.dumps(deal)).chunks == deal.chunks


@pytest.mark.parametrize(("ranks", "length"), [(8, 2**17), (64, 2**18)])
@pytest.mark.parametrize("make", MASKS)
def test_work_is_even_and_fewer_keys_travel_than_round_a_ring(make, ranks, length):
    deal = Deal(make(length), length, ranks=ranks)
    assert max(deal.tiles) <= 1.05 * sum(deal.tiles) / ranks
    assert sum(deal.received) <= (ranks - 1) * length // deal.chunk / 2


@pytest.mark.parametrize("make", MASKS)
def test_stages_bring_each_rank_its_keys_once_and_at_most_a_shard_at_a_time(make):
    mask = make(8192)
    deal = Deal(mask, 8192, ranks=8)
    needs, chunks = deal._needs_under(mask, 1, 1), torch.tensor(deal.chunks)
    stages = [_stages(needs, chunks, rank, torch.device("cpu")) for rank in range(8)]
    for rank, own in enumerate(stages):
        for stage, *everyones in zip(own, *stages, strict=True):
            places = [theirs.places.split(theirs.sent)[rank] for theirs in everyones]
            assert stage.received == list(map(len, places)) and sum(stage.received) <= 8
            assert torch.equal(stage.chunks, torch.cat(list(map(torch.take, chunks, places))))
        arrived = torch.cat([stage.chunks for stage in own])
        assert sorted(arrived.tolist()) == sorted(chunks[needs[rank]].tolist())


def test_equal_work_leaves_each_rank_its_own_run():
    deal = Deal(lambda b, h, i, j: i // 512 == j // 512, 4096, ranks=4)
    assert deal.chunks == torch.arange(32).view(4, 8).tolist() and deal.received == [0] * 4


def test_a_deal_counts_every_sequence_and_head():
    reach = torch.tensor([[1, 1], [1, 300]], device=DEVICE)
    deal = Deal(lambda b, h, i, j: (i - j).abs() < reach[b, h], 512, batch=2, heads=2, ranks=4)
    assert deal.tiles == [7] * 4 and deal.received == [3] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"length": 1000}, "a multiple of 512, so that each of 4 ranks"),
        ({"length": 0}, "length must be an integer from 1"),
        ({"ranks": 2.0}, "ranks must be an integer"),
        ({"ranks": None}, "init_process_group"),
        ({"chunk": 100}, "chunk must be a multiple of 128"),
        ({"length": 2**20, "chunk": 128}, "at most 4096 chunks"),
        ({"mask": lambda b, h, i, j: torch.ones(9, dtype=torch.bool)[j]}, "outside|extent"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        Deal(**{"mask": causal, "length": 1024, "ranks": 4} | arguments)
