"""The docs' blocks of Python."""

import functools
import re
from pathlib import Path

import pytest
import torch
from support import DEVICE, causal, inputs, randn

import kiln

ROOT = Path(__file__).resolve().parents[2]
# These need NCCL, or a model's weights, and so are only compiled.
CANNOT_RUN = "init_process_group", "from_pretrained"


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text()
        for block in re.finditer(r"^```python$(.*?)^```$", text, re.MULTILINE | re.DOTALL):
            lines_before = text.count("\n", 0, block.start())
            source = "\n" * lines_before + block[1]
            yield pytest.param(page, source, id=f"{page.relative_to(ROOT)}:{lines_before + 1}")


def names_taken_for_granted():
    q, k, v = inputs(8, 8, batch=1, heads=1)
    integers = functools.partial(torch.tensor, dtype=torch.int32, device=DEVICE)
    ids = integers([[0, 0, 0, 1, 1, 1, 1, 1]])
    return {
        "functools": functools,
        "kiln": kiln,
        "torch": torch,
        "q": q,
        "k": k,
        "v": v,
        "x": q,
        "doc": ids,
        "document": ids,
        "bias": randn(1, 128, dtype=torch.float32, grad=True),
        "mask": causal,
        "score": None,
        "attend": kiln.Attention(causal),
        "layers": [lambda x, attention: attention(x, k, v)] * 2,
        "k_pool": randn(2, 1, 16, 16),
        "v_pool": randn(2, 1, 16, 16),
        "lengths": integers([20]),
        "pages": integers([[1, 0]]),
        "cos": randn(32, 8),
        "sin": randn(32, 8),
    }


@pytest.mark.parametrize(("page", "source"), list(blocks()))
def test_a_block_runs(page, source, tmp_path, monkeypatch):
    code = compile(source, page, "exec")
    if any(call in source for call in CANNOT_RUN):
        pytest.skip("compiled, but not run")
    monkeypatch.chdir(tmp_path)
    # A block marked c++ is a whole file, which its first line names.
    for text, name in re.findall(r"^```c\+\+\n(// (\S+)\n.*?)^```$", page.read_text(), re.M | re.S):
        Path(name).write_text(text)
    names = names_taken_for_granted()
    exec(code, names)
    if "out" in names:
        assert names["out"].shape == names["q"].shape and names["out"].isfinite().all()
    if ".backward()" in source and "bias" in source:
        assert names["bias"].grad.any()
