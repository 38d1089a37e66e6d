"""No published mask makes sm90's default kernels spill in a loop of MMAs, at dim 128."""

import re
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
import torch
from support import TEST_ALL

import kiln

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/bin/kiln"
NVDISASM = next(ROOT.glob("build/venv/lib/*/site-packages/nvidia/*/bin/nvdisasm"), None)
pytestmark = pytest.mark.skipif(
    not PROGRAM.exists() or not NVDISASM, reason="needs the kiln program, ptxas and nvdisasm"
)

LENGTH = 16384
OFFSETS = torch.tensor([0, 3000, 3100, 10000, LENGTH])

GALLERY = ["window", "band", "streaming", "prefix", "chunked", "dilated", "padding", "documents"]
GALLERY += ["global_window", "block_diffusion", "tree", "dense", "neighbourhood3d:side=32"]
GALLERY += [f"neighbourhood:side=128{storage}" for storage in ("", ",tile=8", ",morton=1")]
GALLERY += ["block_sparse", "block_sparse:block=64"]
BENCHMARK = ["window1024", "prefix2048", "documents", "natten13", "video-7x7x7", "dilated"]
BENCHMARK += ["block-map-64", "block-diffusion"]
GYM = {
    "batchify_mask_mod": (lambda b, h, i, j: j <= i, 500),
    "generate_block_diffusion_mask": (LENGTH // 2, 16),
    "generate_dilated_sliding_window": (1024, 3),
    "generate_doc_mask_mod": (lambda b, h, i, j: j <= i, OFFSETS),
    "generate_global_sliding_window": (256, torch.arange(LENGTH) % 999 == 0),
    "generate_jetspec_training_mask_mod": (2048, 16),
    "generate_jetspec_tree_causal_mask_mod": (LENGTH - 256, torch.eye(256, dtype=torch.bool)),
    "generate_morton_natten": (128, 128, 13, 13),
    "generate_natten": (128, 128, 13, 13),
    "generate_packed_causal_doc_mask_mod": (OFFSETS,),
    "generate_prefix_lm_mask": (2048,),
    "generate_shared_prefix_mask_mod": (OFFSETS, torch.tensor([0, 0, 2, 0])),
    "generate_sliding_window": (1024,),
    "generate_spatial_head_mask_mod": (256, 16, 1008, 2, True, 128),
    "generate_sta_mask_mod_2d": ((120, 128), (24, 48), (8, 16), 1024),
    "generate_sta_mask_mod_3d": ((16, 30, 32), (12, 18, 24), (4, 6, 8), 1024),
    "generate_temporal_head_mask_mod": (256, 16, 1008, 2),
    "generate_tiled_natten": (128, 128, 13, 13, 8, 8),
    "generate_vision_cross_attention_mask_mod": (torch.tensor([[0, 5000], [4000, 9000]]), 8192),
    "generate_vsa_mask_mod": (torch.zeros(1, 2, 256, 100).long(), 64, torch.full((256,), 60)),
}


def run(*command, given=None):
    command = list(map(str, command))
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def loops_of_mmas(code):
    """The lines of each innermost loop that has a wgmma."""
    lines = code.splitlines()
    labels = {line[:-1]: place for place, line in enumerate(lines) if line.endswith(":")}
    jumps = {
        place: labels[jump[1]]
        for place, line in enumerate(lines)
        if (jump := re.search(r"BRA.*`\((\S+)\)", line))
    }

    def is_loop(head, end):
        """Code that is out of line also jumps back, but is reached without passing the head."""
        seen, pending = {head, len(lines)}, [0]
        while pending:
            if (place := pending.pop()) not in seen:
                seen.add(place)
                pending += [jumps[place]] if place in jumps else []
                pending += [] if re.search(r"\*/\s+(BRA `|EXIT)", lines[place]) else [place + 1]
        return end not in seen

    mmas = [place for place, line in enumerate(lines) if "GMMA" in line]
    loops = {a: b for b, a in jumps.items() if any(a < at < b for at in mmas) and is_loop(a, b)}
    inner = [a for a, b in loops.items() if not any(a < other < b for other in loops)]
    return [lines[a : loops[a]] for a in inner]


def check_spills(folder, *options, length=LENGTH):
    for direction in [], ["--backward", "--backward-schedule", "split=0"]:
        shapes = "--target", "sm90", "--heads", 16, "-l", length
        ptx, cubin = run(PROGRAM, "compile", *options, *direction, *shapes), folder / "cubin"
        entry = re.findall(r"\.entry (\w+)", ptx)[-1]
        run(NVDISASM.with_name("ptxas"), "-arch=sm_90a", "-e", entry, "-o", cubin, "-", given=ptx)
        loops = loops_of_mmas(run(NVDISASM, "-c", cubin))
        assert loops
        assert not [line for loop in loops for line in loop if re.search("LDL|STL", line)], entry


def check_function(folder, mask):
    kiln.Attention(mask).save(folder / "variant")
    check_spills(folder, "--variant", folder / "variant")


@pytest.mark.parametrize("name", GALLERY if TEST_ALL else ["block_diffusion"])
def test_the_gallery(name, tmp_path):
    check_spills(tmp_path, "--mask", name, length=2048 if name in ("tree", "dense") else LENGTH)


@pytest.mark.skipif(not TEST_ALL, reason="needs KILN_TEST_ALL")
@pytest.mark.parametrize("name", BENCHMARK)
def test_the_benchmark(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/bench")
    setup = import_module("cell").Setup("cpu")
    check_function(tmp_path, import_module("masks").VARIANTS[name](setup).mask)


@pytest.mark.skipif(not TEST_ALL, reason="needs KILN_TEST_ALL")
@pytest.mark.parametrize("name", GYM)
def test_attention_gym(name, tmp_path):
    check_function(tmp_path, getattr(pytest.importorskip("attn_gym.masks"), name)(*GYM[name]))
