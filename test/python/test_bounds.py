"""Indices, pages and positions that are out of range."""

import inspect

import pytest
import torch
from support import DEVICE, check, inputs, plain, randn

import kiln


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def test_a_table_that_is_too_short_raises_at_the_users_line():
    doc = integers([0] * 16)
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(kiln.ArgumentError, match=rf"test_bounds.py:{line}: .* extent 16 .* 31"):
        kiln.attention(*inputs(32, 32), mask=lambda b, h, i, j: doc[i] == doc[j])


def test_a_negative_index_wraps_once():
    q, k, v = inputs(32, 32)
    bias = randn(31, dtype=torch.float32)
    kiln.attention(q, k, v, score=lambda s, b, h, i, j: s + bias[-i - (i < 31).long()])
    kiln.check()
    with pytest.raises(kiln.ArgumentError, match="extent 31"):
        kiln.attention(q, k, v, score=lambda s, b, h, i, j: s + bias[-i - 1])


def test_an_integer_divided_by_zero_is_an_error_where_a_pair_depends_on_it():
    q, k, v = inputs(32, 32)
    with pytest.raises(kiln.ArgumentError, match=r"divided by zero .* q = 0"):
        kiln.attention(q, k, v, mask=lambda b, h, i, j: j % i == 0)

    steps = integers([3] * 31 + [0])

    def mask(b, h, i, j):
        return (j == 31) | (j // steps[j] < i)

    kiln.attention(q, k, v, mask=mask)
    kiln.check()
    steps[7] = 0
    with pytest.raises(kiln.ArgumentError, match=r"divided by zero .* k = 7"):
        kiln.attention(q, k, v, mask=mask)
        kiln.check()


def test_hidden_pairs_may_read_past_a_table():
    q, k, v = inputs(128, 128)
    bias = randn(101, dtype=torch.float32)

    def score(s, b, h, i, j):
        return s + bias[j]

    check(
        lambda *x: kiln.attention(*x, mask=lambda b, h, i, j: j < 101, score=score),
        lambda q, k, v: plain(q, k[:, :, :101], v[:, :, :101], score=score),
        (q, k, v),
    )
    kiln.check()


def test_a_gathered_index_is_raised_by_check_once():
    ids, bias = integers([0] * 31 + [9]), randn(4, dtype=torch.float32)
    kiln.attention(*inputs(32, 32), score=lambda s, b, h, i, j: s + bias[ids[j]])
    with pytest.raises(kiln.ArgumentError, match=r"test_bounds.py.* extent 4 .* index 9"):
        kiln.check()
    kiln.check()


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_graph_records_the_faults_of_each_replay():
    q, k, v = randn(1, 1, 1, 64), randn(4, 1, 16, 64), randn(4, 1, 16, 64)
    sequences = kiln.Sequences(k_lengths=integers([40]), page_table=integers([[0, 1, 2, -1]]))
    kiln.attention(q, k, v, sequences=sequences)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kiln.attention(q, k, v, sequences=sequences)
    graph.replay()
    kiln.check()
    sequences.k_lengths.fill_(49)
    graph.replay()
    with pytest.raises(kiln.ArgumentError, match=r"page_table\[0, 3\] is -1"):
        kiln.check()
