"""Prints everything that users may rely on, one declaration to a line.

test/surface.txt pins the output. Lines may join it, but a released one never changes or leaves.
The Python package must be importable.

usage: surface.py BUILD_FOLDER
"""

import inspect
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType

import kiln

ROOT = Path(__file__).resolve().parents[1]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def declarations() -> Iterator[str]:
    """In each header's own order, which designated initializers and C's layouts depend on."""
    headers = sorted(ROOT.glob("include/kiln/*.h"))
    options = ["-std=c++20", "-extract-api", "-xc++-header", f"-I{ROOT}/include", "-o", "-"]
    symbols = json.loads(output("clang++-22", *options, *headers))["symbols"]
    for symbol in sorted(symbols, key=lambda symbol: symbol["location"]["uri"]):
        path = symbol["pathComponents"]
        if symbol["accessLevel"] != "public" or {"detail", "trace"} & set(path):
            continue
        text = "".join(part["spelling"] for part in symbol["declarationFragments"])
        # clang spells some qualifiers twice, and numbers a template's parameters.
        text = re.sub(r"type-parameter-\d+-", "T", re.sub(r"\b(\w+::)\1", r"\1", text))
        yield f"{Path(symbol['location']['uri']).name} [{'::'.join(path[:-1])}] {text}"


def signature(function: Callable[..., object]) -> str:
    if isinstance(function, FunctionType) and "__signature__" in vars(function):
        # It shows the installed PyTorch's signature, so read the one that it was written with.
        function = FunctionType(function.__code__, {}, argdefs=function.__defaults__)
    whole = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    return str(inspect.Signature(bare))


def python_names(module: ModuleType) -> Iterator[str]:
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value)
        elif getattr(value, "__module__", "").startswith("torch."):
            yield f"{path}, which is PyTorch's own"
        elif inspect.isclass(value):
            yield f"class {path}({', '.join(base.__name__ for base in value.__bases__)})"
            for key, member in vars(value).items():
                if not key.startswith("_") or key in ("__init__", "__call__"):
                    member = getattr(member, "__func__", member)
                    yield f"{path}.{key}{signature(member) if inspect.isfunction(member) else ''}"
        else:
            yield path + signature(value)


def flags(program: Path) -> Iterator[str]:
    subcommands = output(program, "--help").partition("Subcommands:")[2]
    for command in re.findall(r"^  (\w+)", subcommands, re.MULTILINE):
        for flag in re.findall(r"^  (-\S+)", output(program, command, "--help"), re.MULTILINE):
            yield f"kiln {command} {flag}"


def found_in(pattern: str, *sources: str) -> list[str]:
    texts = (path.read_text() for source in sources for path in ROOT.glob(source))
    return sorted({name for text in texts for name in re.findall(pattern, text)})


def main() -> None:
    print(*declarations(), sep="\n")
    print(*python_names(kiln), sep="\n")
    print(*flags(Path(sys.argv[1], "bin/kiln")), sep="\n")
    sources = ("runtime/**/*.cpp", "kernels/**/*.cpp", "python/**/*.py")
    for variable in found_in(r'\("(KILN_[A-Z_]+)"\)', *sources):
        print("environment", variable)
    for option in found_in(r'\{"(\w+)", +Reader', "compiler/dsl/schedule.cpp"):
        print("schedule", option)


if __name__ == "__main__":
    main()
