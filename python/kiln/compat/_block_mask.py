"""FlexAttention's block masks: one that evaluates nothing, and how any of them becomes a mask."""

import contextlib
import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as original
from torch.nn.attention.flex_attention import BlockMask
from torch.utils import _pytree as pytree

from .._errors import ArgumentError
from .._tracing import Function
from ._tables import reader, unexpanded

# PyTorch's releases add to both of these.
_SIGNATURE = inspect.signature(original.create_block_mask)
_LISTS = tuple(
    name
    for name in inspect.get_annotations(BlockMask)
    if name not in ("mask_mod", "seq_lengths", "BLOCK_SIZE")
)
_PARAMETERS = tuple(_SIGNATURE.parameters)
_LATER_PARAMETERS = _PARAMETERS[_PARAMETERS.index("_compile") + 1 :]

_EMPTY_BLOCK_SIZE = (2**30, 2**30)  # PyTorch marks the mask that stands for no mask by this size.
_TILE_MULTIPLE = (
    128  # Kiln's tiles divide this, and any block size by which a mask indexes a table.
)


def _count_blocks(length: int, size: int) -> int:
    return (length + size - 1) // size


class LazyBlockMask(BlockMask):
    """A BlockMask whose lists of blocks are built when they are first read. Until then, or until
    an attribute is replaced, Kiln needs only its function."""

    # These make a mask from lists, which is then PyTorch's own.
    from_kv_blocks = BlockMask.from_kv_blocks
    _unflatten = BlockMask._unflatten

    def __init__(
        self, arguments: dict[str, Any], lengths: tuple[int, int], device: Any = None
    ) -> None:
        """`arguments` are those of create_block_mask. `lengths` are the same as there, unless
        `_adjust` has rounded them up. `device` is where `to` has moved the lists."""
        self._arguments, self._lengths, self._device = arguments, lengths, device
        self._has_lists = False
        self.mask_mod, self.BLOCK_SIZE = arguments["mask_mod"], arguments["BLOCK_SIZE"]
        self.seq_lengths = lengths

    def _is_lazy(self) -> bool:
        made = self._arguments
        return (
            not self._has_lists
            and self.mask_mod is made["mask_mod"]
            and (self.seq_lengths, self.BLOCK_SIZE) == (self._lengths, made["BLOCK_SIZE"])
        )

    def _was_made_for(self, lengths: tuple[int, int]) -> bool:
        return lengths == (self._arguments["Q_LEN"], self._arguments["KV_LEN"])

    def _evaluate(self) -> BlockMask:
        # Lists that are first read under inference_mode must still serve for training.
        is_compiling = torch.compiler.is_compiling()
        with contextlib.nullcontext() if is_compiling else torch.inference_mode(False):
            mask = original.create_block_mask(**self._arguments)
            mask.seq_lengths = self._lengths
            return mask if self._device is None else mask.to(self._device)

    def _keep_lists(self, evaluated: BlockMask) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, getattr(evaluated, name))
        self._has_lists = True

    def __getattr__(self, name: str) -> Any:
        if name not in _LISTS or self._has_lists:
            raise AttributeError(f"'BlockMask' object has no attribute '{name}'")
        evaluated = self._evaluate()
        if type(evaluated.kv_indices) is Tensor:  # Fake lists must not outlive an export.
            self._keep_lists(evaluated)
        return getattr(evaluated, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LISTS and not self._has_lists:
            self._keep_lists(self._evaluate())
        object.__setattr__(self, name, value)

    @property
    def shape(self) -> tuple[int, ...]:
        if self._has_lists:
            return (*self.kv_indices.shape[:-2], *self.seq_lengths)
        return (self._arguments["B"], self._arguments["H"], *self.seq_lengths)

    def to(self, device: torch.device | str) -> BlockMask:
        if not self._is_lazy():
            return super().to(device)
        return LazyBlockMask(self._arguments, self._lengths, device)

    def _adjust(self, new_q_len: int, new_kv_len: int) -> BlockMask:
        if not self._is_lazy():
            return super()._adjust(new_q_len, new_kv_len)
        # Some releases round the lengths up to whole blocks, so ask this one, on lists of no data.
        blocks = [_count_blocks(self.seq_lengths[i], self.BLOCK_SIZE[i]) for i in (0, 1)]
        indices = torch.empty(1, 1, *blocks, dtype=torch.int32, device="meta")
        hollow = BlockMask.from_kv_blocks(indices[..., 0], indices, BLOCK_SIZE=self.BLOCK_SIZE)
        arguments = {**self._arguments, "Q_LEN": new_q_len, "KV_LEN": new_kv_len}
        return LazyBlockMask(
            arguments, hollow._adjust(new_q_len, new_kv_len).seq_lengths, self._device
        )

    # To look at a mask must not slow the calls that follow, so these keep no lists.

    def _to_look_at(self) -> Any:
        return self._evaluate() if self._is_lazy() else super()

    def __str__(self) -> str:
        return self._to_look_at().__str__()  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return self._to_look_at().__repr__()  # type: ignore[no-any-return]

    def sparsity(self) -> float:
        return self._to_look_at().sparsity()  # type: ignore[no-any-return]

    def to_dense(self) -> Tensor:
        return self._to_look_at().to_dense()


def _share_pytree_registration() -> None:
    """Programs register BlockMask as a node if they need to, and pytrees go by the exact type."""
    node = pytree.SUPPORTED_NODES.get(BlockMask)
    if node is not None and LazyBlockMask not in pytree.SUPPORTED_NODES:
        pytree.register_pytree_node(
            LazyBlockMask,
            node.flatten_fn,
            node.unflatten_fn,
            flatten_with_keys_fn=node.flatten_with_keys_fn,
            serialized_type_name="kiln.compat.BlockMask",
        )


def create_block_mask(
    mask_mod: Function,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | int | None = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
    *later: Any,
    **later_by_name: Any,
) -> BlockMask:
    """Evaluates nothing until something reads the result's lists of blocks. The `later` arguments
    are those that the installed PyTorch has after `_compile`, which say how to build the lists."""
    if not callable(mask_mod):
        raise ArgumentError("mask_mod must be a function of (b, h, q_idx, kv_idx)")
    if len(later) > len(_LATER_PARAMETERS):
        raise TypeError(f"create_block_mask() takes at most {len(_PARAMETERS)} arguments")
    for name in later_by_name:
        if name not in _LATER_PARAMETERS[len(later) :]:
            raise TypeError(f"create_block_mask() got an unexpected keyword argument '{name}'")
    if not torch.compiler.is_compiling():
        _share_pytree_registration()
    size = tuple(BLOCK_SIZE) if isinstance(BLOCK_SIZE, (tuple, list)) else (BLOCK_SIZE, BLOCK_SIZE)
    given = mask_mod, 1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN, device, size
    arguments = dict(zip(_PARAMETERS, (*given, False, *later)), **later_by_name)  # noqa: B905
    return LazyBlockMask(arguments, (Q_LEN, KV_LEN))


create_block_mask.__signature__ = _SIGNATURE  # type: ignore[attr-defined]


def _listed(counts: Tensor, indices: Tensor, columns: int, batch: int, heads: int) -> Any:
    """Lists of key blocks, as a function of (b, h, query block, key block)."""
    counts, indices = unexpanded(counts.unsqueeze(-1)), unexpanded(indices)
    used = torch.arange(indices.shape[-1], device=indices.device) < counts
    used = used & (indices >= 0) & (indices < columns)
    grid = used.new_zeros(*used.shape[:-1], columns + 1)
    grid = grid.scatter(-1, torch.where(used, indices, columns).long(), True)
    grid = grid.reshape((1, 1, *grid.shape)[-4:])
    for dim, needed in enumerate((batch, heads)):
        if 1 < grid.shape[dim] < needed:  # PyTorch's kernels go round such lists again.
            grid = grid.index_select(
                dim, torch.arange(needed, device=grid.device) % grid.shape[dim]
            )
    return reader(grid)


def _mask_of_lists(blocks: BlockMask, query: Tensor, key: Tensor) -> Function:
    """The lists may hide more than the function does, and show more."""
    rows, columns = blocks.BLOCK_SIZE
    batch, heads, q_len, _ = query.shape
    if blocks.kv_indices.shape[-2] < _count_blocks(q_len, rows):
        raise ArgumentError(
            f"block_mask lists {blocks.kv_indices.shape[-2]} rows of blocks of {rows} queries, but "
            f"the call has {q_len} queries; after slicing a mask, set its seq_lengths and mask_mod"
        )
    sizes = _count_blocks(key.shape[2], columns), batch, heads
    mask_mod, full = blocks.mask_mod, None
    partial = _listed(blocks.kv_num_blocks, blocks.kv_indices, *sizes)
    if blocks.full_kv_num_blocks is not None:
        full = _listed(blocks.full_kv_num_blocks, blocks.full_kv_indices, *sizes)

    def mask(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        block = b, h, q_idx // rows, kv_idx // columns
        visible = partial(*block) & mask_mod(b, h, q_idx, kv_idx)
        return visible if full is None else visible | full(*block)

    return mask


def _mask_of_function(blocks: BlockMask, key: Tensor) -> Function:
    mask_mod, columns = blocks.mask_mod, blocks.BLOCK_SIZE[1]
    if columns % _TILE_MULTIPLE == 0:
        return mask_mod  # type: ignore[no-any-return]
    # A hidden block may hold NaN, so no tile may reach into one. This table sees to that.
    every = key.new_ones(_count_blocks(key.shape[2], columns), dtype=torch.bool)
    return lambda b, h, q_idx, kv_idx: mask_mod(b, h, q_idx, kv_idx) & every[kv_idx // columns]


def mask_of(blocks: object, query: Tensor, key: Tensor) -> Function | None:
    if not isinstance(blocks, BlockMask):
        name = type(blocks).__name__
        raise ArgumentError(f"block_mask must be a BlockMask, but it is a {name}")
    lengths, made_for = (query.shape[2], key.shape[2]), tuple(blocks.seq_lengths)
    is_ours = isinstance(blocks, LazyBlockMask)
    if tuple(blocks.BLOCK_SIZE) == _EMPTY_BLOCK_SIZE:  # It fits any lengths.
        if made_for == (1, 1):
            return None if blocks.mask_mod is original.noop_mask else blocks.mask_mod
    elif lengths != made_for and not (is_ours and blocks._was_made_for(lengths)):
        raise ArgumentError(
            f"block_mask was made for the lengths {made_for}, but the call has {lengths}; make "
            "another, which costs nothing, or crop it with _adjust"
        )
    if is_ours and blocks._is_lazy():
        return _mask_of_function(blocks, key)
    return _mask_of_lists(blocks, query, key)
