"""Ranks compare their calls before any tensor moves, since a mismatch would hang them."""

import contextlib
import json
import zlib
from collections.abc import Iterator

import torch
from torch import Tensor

from .._errors import ArgumentError
from ._ranks import Ranks

_MESSAGE_BYTES = 2048
_CHECKSUM_CHUNK = 2**22  # Bytes. It bounds the memory that a large tensor's checksum takes.
_MULTIPLIER = 0x5851F42D4C957F2D


def describe(x: Tensor) -> str:
    return f"{x.dtype} {list(x.shape)} on {x.device.type}"


def digest(text: str) -> str:
    return f"#{zlib.crc32(text.encode(errors='replace')):08x}"


def checksum(x: Tensor) -> str:
    """A sum of its bytes, each with an odd weight for its place. It waits for the device."""
    stored = x.detach()[tuple(slice(None if stride else 1) for stride in x.stride())]
    data = stored.new_empty(stored.shape).copy_(stored).view(-1).view(torch.uint8)
    total = data.new_zeros((), dtype=torch.int64)
    for chunk in data.split(_CHECKSUM_CHUNK):
        weights = torch.arange(len(chunk), device=x.device) * _MULTIPLIER
        weights = (weights ^ (weights >> 29)) * _MULTIPLIER | 1
        total = total * _MULTIPLIER + (weights * chunk).sum()
    return f"#{int(total) % 2**64:016x}"


def _encode(terms: dict[str, str]) -> bytes:
    """Values are cut to fit, and a digest then stands for their ends."""
    while len(message := json.dumps(terms).encode()) > _MESSAGE_BYTES:
        name, value = max(terms.items(), key=lambda term: len(json.dumps(term[1])))
        terms = terms | {name: f"{value[: len(value) // 2]}... {digest(value)}"}
    return message.ljust(_MESSAGE_BYTES)


def _list_ranks(values: list[str]) -> str:
    holders: dict[str, list[str]] = {}
    for rank, value in enumerate(values):
        holders.setdefault(value, []).append(str(rank))
    return "; ".join(
        f"rank {ranks[0]} has {value}"
        if len(ranks) == 1
        else f"ranks {', '.join(ranks)} have {value}"
        for value, ranks in holders.items()
    )


@contextlib.contextmanager
def agreement(ranks: Ranks, call: str) -> Iterator[dict[str, str]]:
    """The body checks this rank's arguments, and adds to the dict what all ranks must have in
    common. If any rank's body raises, or their dicts differ, every rank raises."""
    terms = {"the call": call}
    try:
        yield terms
    except Exception as error:
        ranks.gather_text(_encode({"error": f"{type(error).__name__}: {error}"}))
        raise
    messages = ranks.gather_text(_encode(terms))
    if len(set(messages)) == 1:
        return
    everyone = [json.loads(message) for message in messages]
    for rank, theirs in enumerate(everyone):
        if "error" in theirs:
            raise ArgumentError(f"{call} cannot run, because rank {rank} raised {theirs['error']}")
    for name in terms:
        values = [theirs[name] for theirs in everyone]
        if len(set(values)) > 1:
            raise ArgumentError(
                f"the ranks disagree on {name}: {_list_ranks(values)}. Every rank of the group "
                "must make the same calls, in the same order"
            )


@contextlib.contextmanager
def all_or_none(ranks: Ranks, call: str) -> Iterator[None]:
    """If any rank's body raises, every rank does. While none does, they exchange one byte."""
    try:
        yield
    except Exception:
        ranks.gather_text(b"!")
        with agreement(ranks, call):
            raise
    if b"!" in ranks.gather_text(b" "):
        with agreement(ranks, call):
            pass  # It raises, with the other rank's message.
