"""All that passes between ranks goes through here."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import ArgumentError


def _as_bytes(x: Tensor) -> Tensor:
    """No back end's collectives take every dtype."""
    return x.view(-1).view(torch.uint8)


@contextlib.contextmanager
def _arriving(
    transfers: Sequence[Any], received: list[Tensor], like: Sequence[Tensor]
) -> Iterator[None]:
    """After the body, waits for the transfers, and moves what they brought to where it is used."""
    try:
        yield
    finally:  # An error that every rank meets then leaves the group usable.
        for transfer in transfers:
            transfer.wait()
    received[:] = [x.to(own.device) for x, own in zip(received, like, strict=True)]


class Trade(NamedTuple):
    """A tensor whose rows go to the ranks in order, and how many go to and come from each."""

    rows: Tensor
    sent: list[int]
    received: list[int]


class Ranks:
    """A process group, as one of its ranks sees it."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise ArgumentError(
                "there is no process group; call torch.distributed.init_process_group first"
            )
        if not (group is None or isinstance(group, dist.ProcessGroup)):
            raise ArgumentError(
                f"group must be a ProcessGroup that holds this rank, not {group!r}; call only from "
                "its members, and of a DeviceMesh pass get_group()"
            )
        self._group = group
        self._backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
        self.own: int = dist.get_rank(group)
        self.count: int = dist.get_world_size(group)

    def carrier(self, device: torch.device) -> torch.device:
        """Where a tensor must be to travel. Gloo sends only host memory."""
        kind = "cpu" if self._backends.get(device.type) == "gloo" else device.type
        if kind not in self._backends:
            raise ArgumentError(
                f"the group's back ends, {self._backends}, cannot send a tensor on {device}; move "
                'it, or make the group with "gloo" or "cpu:gloo,cuda:nccl"'
            )
        return device if kind == device.type else torch.device(kind)

    def _ready(self, x: Tensor) -> Tensor:
        return x.contiguous().to(self.carrier(x.device))

    def gather(self, x: Tensor) -> Tensor:
        """Every rank's `x`, along a new first dimension."""
        sent = self._ready(x)
        received = sent.new_empty(self.count, *x.shape)
        dist.all_gather_into_tensor(_as_bytes(received), _as_bytes(sent), self._group)
        return received.to(x.device)

    def gather_text(self, text: bytes) -> list[bytes]:
        """All must have one length. It waits for the GPU only if the group has no other way."""
        sent = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        rows = self.gather(sent if "cpu" in self._backends else sent.cuda()).cpu()
        if torch.equal(rows, sent.expand_as(rows)):
            return [text] * self.count
        return [bytes(row) for row in rows.tolist()]

    def all_to_all(self, x: Tensor) -> Tensor:
        """Sends `x[r]` to rank r. Index r of the result comes from rank r."""
        sent = self._ready(x)
        received = torch.empty_like(sent)
        dist.all_to_all_single(_as_bytes(received), _as_bytes(sent), group=self._group)
        return received.to(x.device)

    @contextlib.contextmanager
    def passing(self, tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """Sends these to the next rank while the body runs. After it, the list holds those of the
        rank before."""
        sent = [self._ready(x) for x in tensors]
        received = [torch.empty_like(x) for x in sent]
        operations = [
            dist.P2POp(op, x, group=self._group, tag=tag, group_peer=(self.own + way) % self.count)
            for op, way, buffers in ((dist.irecv, -1, received), (dist.isend, 1, sent))
            for tag, x in enumerate(buffers)
        ]
        transfers = dist.batch_isend_irecv(operations) if operations else []
        with _arriving(transfers, received, tensors):
            yield received

    @contextlib.contextmanager
    def trading(self, trades: Sequence[Trade]) -> Iterator[list[Tensor]]:
        """Makes these trades while the body runs. After it, the list holds what each brought."""
        sent = [self._ready(trade.rows) for trade in trades]
        received, transfers = [], []
        for x, trade in zip(sent, trades, strict=True):
            received.append(x.new_empty(sum(trade.received), *x.shape[1:]))
            coming, going = (rows.flatten(1).view(torch.uint8) for rows in (received[-1], x))
            counts = trade.received, trade.sent
            transfers.append(dist.all_to_all_single(coming, going, *counts, self._group, True))
        with _arriving(transfers, received, [trade.rows for trade in trades]):
            yield received
