"""FlexAttention's names and block masks, against the installed PyTorch's."""

import copy
import inspect
import math
import pickle

import pytest
import torch
from support import DEVICE, causal, check, inputs, plain
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.pipelining.microbatch import split_args_kwargs_into_chunks
from torch.nn.attention import flex_attention as flex
from torch.utils import _pytree as pytree

import kiln
from kiln import compat

pytestmark = [
    pytest.mark.versions,
    pytest.mark.filterwarnings("ignore:.*(flex_attention called without|return_lse is)"),
]

LISTS = flex.BlockMask._TENSOR_ATTRS


def both(*arguments, **keywords):
    """Kiln's mask and PyTorch's."""
    return [m.create_block_mask(*arguments, device=DEVICE, **keywords) for m in (compat, flex)]


def assert_same(ours, theirs):
    assert isinstance(ours, flex.BlockMask)
    assert (ours.shape, ours.BLOCK_SIZE) == (theirs.shape, theirs.BLOCK_SIZE)
    for name in LISTS:
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))


def check_mask(blocks, mask, qkv):
    check(
        lambda *x: compat.flex_attention(*x, block_mask=blocks),
        lambda *x: plain(*x, mask=mask),
        qkv,
    )


@pytest.mark.parametrize("name", flex.__all__)
def test_each_public_name_has_pytorchs_signature(name):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    ours, theirs = getattr(compat, name), getattr(flex, name)
    assert name in compat.__all__
    assert ours is theirs or parameters(ours) == parameters(theirs)


def test_create_block_mask_takes_just_pytorchs_arguments():
    defaults = {
        p.name: p.default for p in inspect.signature(flex.create_block_mask).parameters.values()
    }
    arguments = defaults | {"mask_mod": causal, "B": 1, "H": 1, "Q_LEN": 9, "KV_LEN": 9}
    theirs = flex.create_block_mask(**arguments)
    assert_same(compat.create_block_mask(**arguments), theirs)
    assert_same(compat.create_block_mask(*arguments.values()), theirs)
    with pytest.raises(TypeError, match="block_size"):
        compat.create_block_mask(causal, 1, 1, 9, 9, block_size=64)


def test_flex_attention_matches_its_original():
    def score(s, b, h, i, j):
        return s + (j - i) * 0.1 * h

    def using(module, **options):
        blocks = module.create_block_mask(lambda b, h, i, j: j < i, None, None, 20, 33, DEVICE)
        return lambda *x: module.flex_attention(*x, score, blocks, 0.2, True, **options)

    qkv = inputs(20, 33, heads=4, kv_heads=2)
    check(using(compat, return_lse=True), using(flex, return_lse=True), qkv)
    _, aux = using(compat, return_aux=flex.AuxRequest(lse=True))(*qkv)
    assert torch.equal(aux.lse, using(compat, return_lse=True)(*qkv)[1])


def test_flex_attention_keeps_to_the_lists_of_pytorchs_block_mask():
    def lists(*rows):
        return torch.tensor(rows, dtype=torch.int32, device=DEVICE)[None, None]

    partial, full = (lists(1, 1), lists([0, 1], [1, 0])), (lists(1, 0), lists([1, 0], [0, 0]))
    blocks = flex.BlockMask.from_kv_blocks(*partial, *full, BLOCK_SIZE=16, mask_mod=causal)
    check(
        lambda *x: compat.flex_attention(*x, block_mask=blocks),
        lambda *x: plain(
            *x, mask=lambda b, h, i, j: torch.where(i // 16 == j // 16, j <= i, i < 16)
        ),
        inputs(32, 32),
    )


def test_options_that_tune_are_ignored():
    qkv = inputs()
    tuned = compat.flex_attention(*qkv, kernel_options={"BLOCK_M": 64, "fwd_num_stages": 1})
    assert torch.equal(tuned, compat.flex_attention(*qkv))


def test_create_block_mask_evaluates_nothing():
    blocks = compat.create_block_mask(lambda *_: pytest.fail("called"), 8, None, 2**20, 2**20)
    assert isinstance(blocks, compat.BlockMask) and compat.BlockMask is flex.BlockMask
    assert blocks.to("meta").shape == copy.deepcopy(blocks).shape == (8, 1, 2**20, 2**20)
    assert blocks._adjust(256, 128).numel() == 8 * 256 * 128
    assert pytree.tree_leaves([blocks]) == [blocks]


def test_a_call_builds_no_lists_even_after_the_mask_is_printed(monkeypatch):
    ours, theirs = both(causal, 2, None, 40, 40)
    assert (str(ours), repr(ours), ours.sparsity()) == (
        str(theirs),
        repr(theirs),
        theirs.sparsity(),
    )
    assert ours.to_string() == theirs.to_string()
    monkeypatch.setattr(flex, "create_block_mask", lambda **_: pytest.fail("built"))
    check_mask(ours, causal, inputs())
    assert not set(LISTS) & set(vars(ours))


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m,
        lambda m: m[1],
        lambda m: m[:, 0, 1:3],
        lambda m: m._adjust(150, 150),
        lambda m: m._adjust(128, 256),
        lambda m: m.to(DEVICE),
        lambda m: type(m)._unflatten(*m._flatten()),
        lambda m: m.from_kv_blocks(m.kv_num_blocks, m.kv_indices),
        copy.copy,
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
    ],
)
def test_the_mask_has_pytorchs_lists(use):
    ours, theirs = (use(m) for m in both(causal, 2, 2, 300, 400))
    assert ours.shape == theirs.shape
    assert torch.equal(ours.to_dense(), theirs.to_dense())
    assert torch.equal(
        *(flex.BlockMask.to_dense(m) for m in (ours, theirs))
    )  # From the lists that it keeps.


def test_to_moves_the_lists():
    assert both(causal, 1, 1, 40, 40)[0].to("meta").kv_indices.is_meta


def test_lists_that_are_first_read_in_inference_mode_are_ordinary_tensors():
    ours, _ = both(causal, 1, 1, 40, 40)
    with torch.inference_mode():
        assert not ours.kv_indices.is_inference()


def test_a_cropped_mask_fits_the_lengths_that_were_asked_for():
    ours, _ = both(causal, None, None, 300, 300)
    check_mask(ours._adjust(150, 150), causal, inputs(150, 150, batch=1, heads=1))


def test_the_mask_is_a_pytree_node_if_pytorchs_is(monkeypatch):
    for registry in (
        "SUPPORTED_NODES",
        "SUPPORTED_SERIALIZED_TYPES",
        "SERIALIZED_TYPE_TO_PYTHON_TYPE",
    ):
        monkeypatch.setattr(pytree, registry, dict(getattr(pytree, registry)))
    monkeypatch.setattr(pytree, "register_pytree_node", pytree._private_register_pytree_node)
    pytree.register_pytree_node(flex.BlockMask, flex.BlockMask._flatten, flex.BlockMask._unflatten)
    ours, theirs = both(causal, 2, None, 40, 40)
    assert len(pytree.tree_leaves(ours)) == len(pytree.tree_leaves(theirs)) > 1
    assert_same(pytree.tree_map_only(torch.Tensor, torch.clone, ours), theirs)


def test_each_microbatch_of_a_pipeline_has_its_own_documents():
    document = torch.tensor([[0] * 10 + [1] * 30, [0] * 25 + [1] * 15], device=DEVICE)

    def mask(b, h, i, j):
        return document[b, i] == document[b, j]

    def in_microbatches(*qkv):
        blocks = {"block_mask": compat.create_block_mask(mask, 2, None, 40, 40, DEVICE)}
        chunks = zip(*split_args_kwargs_into_chunks(qkv, blocks, 2), strict=True)
        return torch.cat([compat.flex_attention(*x, **keywords) for x, keywords in chunks])

    check(in_microbatches, lambda *x: plain(*x, mask=mask), inputs())


def test_a_sliced_mask_decodes_with_a_new_function():
    whole, _ = both(causal, None, None, 48, 48, BLOCK_SIZE=16)
    row = whole[:, :, 1]
    with pytest.raises(kiln.ArgumentError, match="after slicing"):
        compat.flex_attention(*inputs(48, 48), block_mask=row)
    row.seq_lengths = 1, 48
    with pytest.raises(RuntimeError, match="sliced BlockMask"):
        compat.flex_attention(*inputs(1, 48), block_mask=row)
    row.mask_mod = lambda b, h, i, j: whole.mask_mod(b, h, i + 20, j)
    check_mask(row, row.mask_mod, inputs(1, 48))


def test_lists_outlast_a_change_of_function_and_are_obeyed_when_edited():
    blocks, _ = both(causal, None, None, 32, 32, BLOCK_SIZE=16)
    blocks.mask_mod = flex.noop_mask
    check_mask(blocks, lambda b, h, i, j: j // 16 <= i // 16, inputs(32, 32))
    blocks, _ = both(causal, None, None, 32, 32, BLOCK_SIZE=16)
    blocks.full_kv_num_blocks.zero_()
    check_mask(blocks, lambda b, h, i, j: (j // 16 == i // 16) & (j <= i), inputs(32, 32))


def test_a_mask_for_a_smaller_batch_serves_a_larger():
    for blocks in both(causal, 2, None, 40, 40):
        check_mask(blocks, causal, inputs(batch=3))


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("size", [64, 32])
def test_hidden_blocks_may_hold_nan(which, size):
    def mask(b, h, i, j):
        return j // size % 2 == 0

    q, k, v = inputs(40, 4 * size, batch=1, heads=1)
    hidden = ~mask(0, 0, 0, torch.arange(4 * size, device=DEVICE))[:, None]
    blocks = both(mask, None, None, 40, 4 * size, BLOCK_SIZE=size)[which]
    out = compat.flex_attention(
        q, *(x.masked_fill(hidden, math.nan) for x in (k, v)), block_mask=blocks
    )
    check(lambda *_: out, lambda *x: plain(*x, mask=mask), (q, k, v))


def test_pytorchs_empty_mask_hides_nothing():
    qkv = inputs(9, 30)
    empty = flex._create_empty_block_mask(*qkv[:2])
    assert torch.equal(compat.flex_attention(*qkv, block_mask=empty), compat.flex_attention(*qkv))


def test_masks_combine():
    mask = compat.or_masks(compat.and_masks(causal, compat.noop_mask), lambda b, h, i, j: j > 35)
    check_mask(both(mask, None, None, 40, 40)[0], lambda b, h, i, j: (j <= i) | (j > 35), inputs())


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_pytorchs_flex_attention_takes_the_mask(wrap):
    qkv, (ours, theirs) = inputs(), both(causal, None, None, 40, 40)
    attend = wrap(flex.flex_attention)
    assert torch.equal(attend(*qkv, block_mask=ours), attend(*qkv, block_mask=theirs))


def test_masks_are_made_and_taken_under_torch_compile():
    qkv, attend = inputs(), compiled(compat.flex_attention)
    made = compiled(compat.create_block_mask)(causal, None, None, 40, 40, DEVICE)
    expected = kiln.attention(*qkv, mask=causal)
    ours, theirs = both(causal, None, None, 40, 40)
    for blocks in (ours, made, theirs):
        torch.testing.assert_close(attend(*qkv, block_mask=blocks), expected)
    assert not set(LISTS) & set(vars(ours))
    assert_same(made, theirs)
    ours.kv_num_blocks.zero_()
    assert not attend(*qkv, block_mask=ours).any()


def test_lists_that_are_read_among_fake_tensors_are_not_kept():
    ours, theirs = both(causal, None, None, 40, 40)
    with FakeTensorMode():
        assert ours.kv_indices.shape == theirs.kv_indices.shape
    assert_same(ours, theirs)
