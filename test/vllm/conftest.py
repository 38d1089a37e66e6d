"""Readies a vLLM that has only its Python files to run on the emulator, before it is imported."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import tomllib

HOME = Path(tempfile.mkdtemp())

# vLLM's defaults report usage and look for an outside address.
os.environ.update(
    DO_NOT_TRACK="1",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    NCCL_SOCKET_IFNAME="lo",
    VLLM_CACHE_ROOT=str(HOME),
    VLLM_CONFIG_ROOT=str(HOME),
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_NO_USAGE_STATS="1",
    VLLM_USE_FLASHINFER_SAMPLER="0",
)
os.environ["TORCH_COMPILE_DISABLE"] = "1"  # vLLM would compile parts of its sampler.

# Without structured output, vLLM only names these large packages' classes, in annotations.
for package in ("llguidance", "lmformatenforcer", "outlines_core", "xgrammar"):
    sys.modules[package] = mock.MagicMock()


def install_entry_points():
    """Those of Kiln's wheel, as pip would write them, and one for the emulator's platform."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    groups = project["entry-points"] | {"vllm.platform_plugins": {"emulator": "emulator:platform"}}
    record = HOME / "kiln_test-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: kiln-test\nVersion: 0\n")
    with (record / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *(f"{n} = {p}" for n, p in points.items()), sep="\n", file=file)
    sys.path.append(str(HOME))


install_entry_points()


def pytest_unconfigure():
    shutil.rmtree(HOME)


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
