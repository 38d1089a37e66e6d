"""The benchmark counts only right results, and outlives its cells."""

import json
import os
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "tools/bench")
    return import_module


def test_the_reference_samples_grouped_attention(bench):
    torch.manual_seed(0)
    q, k, v = torch.randn(2, 4, 300, 8), torch.randn(2, 2, 320, 8), torch.randn(2, 2, 320, 16)
    visible = torch.ones(300, 320, dtype=torch.bool).tril(20)
    want = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
    reference = bench("reference")
    got = reference.exact(q, k, v, bench("masks").causal)
    torch.testing.assert_close(got, want[:, :, reference.sample_rows(q)])


def test_only_a_right_side_counts(bench):
    measure, setup = bench("measure"), bench("cell").Setup("cpu")
    cell = measure.make("dense/d64-causal-1024", setup, None)
    q, k, v = cell.leaves
    sdpa = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    calls = {
        "right": lambda: sdpa(q, k, v),
        "unmasked": lambda: sdpa(q, k, v, is_causal=False),
        "nan": lambda: sdpa(q, k, v) * torch.nan,
        "doubled gradient": lambda: sdpa(q, 2 * k - k.detach(), v),
        "refuses": lambda: sdpa(q, k, None),
    }
    judge = measure.Judge(cell)
    sides = {name: measure.time_side(cell, call, judge, setup) for name, call in calls.items()}
    for direction in ("forward", "backward"):
        assert list(bench("results").times({"sides": sides}, direction)) == ["right"]


def test_the_random_shapes_are_fixed_and_their_reference_is_what_cudnn_computes(bench):
    shapes = bench("random_shapes")
    assert len(shapes.CELLS) == 200
    assert next(iter(shapes.CELLS)) == "random/b28-h4-kv1-q4287-k1423-d128-full"
    for lengths in ((20, 40), (40, 20)):
        shape = shapes.Shape(1, 2, 1, *lengths, dim=8, causal=True)
        cell = shapes.beside_cudnn(shape, bench("cell").Setup("cpu"))
        qkv = (x.float() for x in cell.leaves)
        want = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
        torch.testing.assert_close(cell.reference(), want)


def test_a_worker_outlives_a_crash(bench):
    worker = bench("worker").Worker(timeout=600)
    try:
        assert worker.run(partial(os._exit, 1)) == {"failure": "its process died"}
        assert worker.run(partial(int, "x"))["failure"].startswith("ValueError")
    finally:
        worker.stop()


def test_a_partial_run_renews_only_its_cells(bench, tmp_path):
    old, new = ({"sides": {"kiln": {"forward": time}}} for time in (1, 2))
    cells, path = {"a": old, "b": old, "c": old}, tmp_path / "run.json"
    run = {"a": new, "b": {"failure": "its process died"}}
    path.write_text(json.dumps({"is_default": True, "cells": run}))
    bench("publish").merge(cells, path)
    assert cells == {"a": new, "b": old, "c": old}
    path.write_text(json.dumps({"is_default": False, "cells": run}))
    with pytest.raises(SystemExit, match="emulator"):
        bench("publish").merge(cells, path)
