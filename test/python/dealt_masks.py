"""Masks that leave zigzag shards unequal work, or most keys unseen, at any length."""

import torch
from support import DEVICE


def skewed_documents(length):
    """One document holds a third of the tokens, and each other a third of the rest."""
    ends = length - (length * (2 / 3) ** torch.arange(1, 12)).long()
    ids = torch.bucketize(torch.arange(length), ends, right=True).to(DEVICE)
    return lambda b, h, i, j: (j <= i) & (ids[i] == ids[j])


def window(length):
    return lambda b, h, i, j: (j <= i) & (i - j < length // 16)


def video(length):
    """Each token sees 7 x 7 pixels in its own frame of 32 x 32, and in the three before."""

    def mask(b, h, i, j):
        frames, rows, columns = i // 1024 - j // 1024, i // 32 % 32 - j // 32 % 32, i % 32 - j % 32
        return (frames >= 0) & (frames <= 3) & (rows.abs() <= 3) & (columns.abs() <= 3)

    return mask


MASKS = skewed_documents, window, video


def visible_tiles(mask, length):
    """[length / 128, length / 128], from every pair."""
    keys = torch.arange(length, device=DEVICE)
    rows = [mask(0, 0, queries[:, None], keys).any(0) for queries in keys.split(128)]
    return torch.stack(rows).unflatten(1, (-1, 128)).any(2).cpu()


def counts_of(deal, visible):
    """What `deal.tiles` and `deal.received` should be."""
    side = deal.chunk // 128
    cells = visible.unflatten(1, (-1, side)).unflatten(0, (-1, side)).sum((1, 3))
    seen = [set(cells[own].sum(0).nonzero().flatten().tolist()) - set(own) for own in deal.chunks]
    return [int(cells[own].sum()) for own in deal.chunks], list(map(len, seen))
