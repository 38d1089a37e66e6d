"""Runs clang-tidy on each part of a finished build that has changed since it last passed.

usage: tidy.py BUILD_FOLDER

Most of its time goes into headers, whatever includes them. So a target's files are checked
together, and so are all of the compiler's that use MLIR.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[1] / ".clang-tidy"


@dataclass
class Part:
    name: str
    options: list[str]
    sources: list[Path] = field(default_factory=list)
    # The build remakes an object file whenever its source, headers or options change.
    changed: float = CONFIG.stat().st_mtime


def list_parts(build: Path) -> list[Part]:
    parts: dict[tuple[str, ...], Part] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, command = Path(entry["file"]), entry["command"]
        _, *options, _, output, _, _ = shlex.split(command)  # It ends in -o OUTPUT -c SOURCE.
        object_file = Path(entry["directory"], output)
        is_repeat = "-fsanitize" in command
        if source.name.startswith("cmake_pch") or is_repeat or not object_file.exists():
            continue
        target = next(folder.stem for folder in object_file.parents if folder.suffix == ".dir")
        in_compiler = output.startswith("compiler/") and "kiln_mlir_pch.dir" in command
        key = ("compiler" if in_compiler else target, *options)
        part = parts.setdefault(key, Part(f"{key[0]}-{source.stem}", options))
        part.sources.append(source)
        part.changed = max(part.changed, object_file.stat().st_mtime)
    return sorted(parts.values(), key=lambda part: -len(part.sources))


def passes(folder: Path, part: Part) -> bool:
    stamp = folder / f"{part.name}.passed"
    if stamp.exists() and stamp.stat().st_mtime > part.changed:
        return True
    unit = part.sources[0]
    if len(part.sources) > 1:
        unit = folder / f"{part.name}.cpp"
        unit.write_text("".join(f'#include "{source}"\n' for source in sorted(part.sources)))
    command = ["clang-tidy-22", "--quiet", f"--config-file={CONFIG}", str(unit), "--"]
    result = subprocess.run(command + part.options, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda part: passes(folder, part), list_parts(build)))
    print(f"{sum(results)} of {len(results)} parts are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
