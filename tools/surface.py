"""Prints everything that users may rely on, one declaration to a line.

Only what the user docs show is promised, so this fails on a public name that they do not show. A
type's fields, enumerators, constructors and operators come with it, and a method is shown by a
section that also names its class. In the docs, `KILN_OP_*` shows every name with that prefix.

test/surface.txt pins the output. The Python package must be importable.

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
from kiln import _c_api

ROOT = Path(__file__).resolve().parents[1]
USER_PAGES = "README.md", "docs/guides/*.md", "docs/reference/*.md"
# A member cannot move to kiln::detail, so its comment hides it.
HIDDEN = "For Kiln's own use."

Entry = tuple[str, list[str]]  # A line to pin, and the words that one section must show for it.


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, cwd=ROOT)


def documented_words() -> Iterator[set[str]]:
    """For each section of the user docs, the words that it sets as code."""
    for pattern in USER_PAGES:
        for page in ROOT.glob(pattern):
            for section in page.read_text().split("\n## "):
                code = " ".join(text for _, text in re.findall(r"(`+)(.+?)\1", section, re.DOTALL))
                yield {*re.findall(r"\w+", code), *re.findall(r"--[\w-]+|KILN_\w+\*", code)}


def is_shown(name: str, words: set[str]) -> bool:
    return name in words or any(name.startswith(word[:-1]) for word in words if word[-1] == "*")


def declarations() -> Iterator[Entry]:
    """In each header's own order, which designated initializers and C's layouts depend on."""
    headers = sorted(ROOT.glob("include/kiln/*"))
    options = ["-std=c++20", "-extract-api", "-xc++-header", f"-I{ROOT}/include", "-o", "-"]
    symbols = json.loads(output("clang++-22", *options, *headers))["symbols"]
    for symbol in sorted(symbols, key=lambda symbol: symbol["location"]["uri"]):
        path, kind = symbol["pathComponents"], symbol["kind"]["identifier"].partition(".")[2]
        *owners, name = [part.partition("<")[0] for part in path]
        is_member = bool(owners) and owners[-1] not in ("kiln", "masks", "scores", "reference")
        if (
            symbol["accessLevel"] != "public"
            or path[:2] in (["kiln", "detail"], ["kiln", "trace"], ["KILN_API"])
            or HIDDEN in str(symbol.get("docComment"))
            or (is_member and kind == "typealias")  # clang calls even a private one public.
        ):
            continue
        text = "".join(part["spelling"] for part in symbol["declarationFragments"])
        # clang spells some qualifiers twice, and numbers a template's parameters.
        text = re.sub(r"type-parameter-\d+-", "T", re.sub(r"\b(\w+::)\1", r"\1", text))
        if kind == "enum.case" and name.startswith("KILN_"):
            text += f" = {getattr(_c_api, name)}"
        needed = [owners[-1], name] if is_member else [name]
        if name.startswith(("operator", "~")) or (is_member and "method" not in kind):
            needed = []
        yield f"{Path(symbol['location']['uri']).name} [{'::'.join(path[:-1])}] {text}", needed


def signature(function: Callable[..., object]) -> str:
    if isinstance(function, FunctionType) and "__signature__" in vars(function):
        # It shows the installed PyTorch's signature, so read the one that it was written with.
        function = FunctionType(function.__code__, {}, argdefs=function.__defaults__)
    whole = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    return str(inspect.Signature(bare))


def python_names(module: ModuleType) -> Iterator[Entry]:
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value)
        elif getattr(value, "__module__", "").startswith("torch."):
            yield f"{path}, which is PyTorch's own", [name]
        elif inspect.isclass(value):
            yield f"class {path}({', '.join(base.__name__ for base in value.__bases__)})", [name]
            for key, member in vars(value).items():
                member = getattr(member, "__func__", member)
                if key in ("__init__", "__call__"):
                    yield f"{path}.{key}{signature(member)}", []
                elif not key.startswith("_"):
                    parameters = signature(member) if inspect.isfunction(member) else ""
                    yield f"{path}.{key}{parameters}", [name, key]
        else:
            yield path + signature(value), [name]


def flags(program: Path) -> Iterator[Entry]:
    subcommands = output(program, "--help").partition("Subcommands:")[2]
    for command in re.findall(r"^  (\w+)", subcommands, re.MULTILINE):
        for flag in re.findall(r"^  (-\S+)", output(program, command, "--help"), re.MULTILINE):
            yield f"kiln {command} {flag}", flag.split(",")[-1:]


def settings(program: Path) -> Iterator[Entry]:
    reads = output("git", "grep", "-ho", '("KILN_[A-Z_]*")', "*.cpp", "*.py", ":!test", ":!tools")
    for variable in sorted(set(re.findall(r"\w+", reads))):
        yield f"environment {variable}", [variable]
    # The error for an unknown option lists those that exist.
    refusal = subprocess.run([program, "compile", "--schedule", "_=0"], capture_output=True).stderr
    for option in sorted(re.findall(r"\w+", refusal.decode().split("the options are")[1])):
        yield f"schedule {option}", [option]


def main() -> None:
    program, sections = Path(sys.argv[1], "bin/kiln").resolve(), list(documented_words())
    undocumented = []
    for line, names in (*declarations(), *python_names(kiln), *flags(program), *settings(program)):
        if any(all(is_shown(name, words) for name in names) for words in sections):
            print(line)
        else:
            undocumented.append(line)
    if undocumented:
        sys.exit("\n  ".join(["These are public, but no user doc shows them:", *undocumented]))


if __name__ == "__main__":
    main()
