"""Prints python/kiln/_c_api.py: the C headers, as clang reads them, in the terms of ctypes."""

import json
import re
import subprocess
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).resolve().parents[1] / "include"
HEADERS = [path for path in sorted(INCLUDE.glob("kiln/*.h")) if 'extern "C"' in path.read_text()]
SOURCE = "".join(f"#include <kiln/{path.name}>\n" for path in HEADERS)
PREFACE = '''\
"""The C API. tools/binding.py writes this file from the headers, so do not edit it."""

# fmt: off
import ctypes as c
from typing import Any'''

Node = dict[str, Any]
# What does not follow the rule of `ctype`. The headers' own integer types join these.
types = {"void": "None", "void *": "c.c_void_p", "char *": "c.c_char_p", "size_t": "c.c_size_t"}


def ctype(spelling: str) -> str:
    spelling = re.sub(r"\bconst\b ?", "", spelling).strip()
    if spelling in types:
        return types[spelling]
    if callback := re.fullmatch(r"(.*)\(\*\)\((.*)\)", spelling):
        parameters = [] if callback[2] == "void" else callback[2].split(",")
        return f"c.CFUNCTYPE({', '.join(map(ctype, [callback[1], *parameters]))})"
    if spelling.endswith("*"):
        return f"c.POINTER({ctype(spelling[:-1])})"
    return spelling if spelling.startswith("kiln_") else f"c.c_{spelling.removesuffix('_t')}"


def children(node: Node, *kinds: str) -> list[Node]:
    return [child for child in node.get("inner", ()) if child["kind"] in kinds]


def enclosed(before: str, items: Iterable[str], after: str) -> str:
    """The items, filled into lines that break only between them."""
    text = before + ", ".join(item.replace(" ", "\0") for item in items) + after
    indent = " " * (len(before) - len(before.lstrip()) + 4)
    return textwrap.fill(text, 100, subsequent_indent=indent).replace("\0", " ")


def enumeration(node: Node) -> str:
    constants = children(node, "EnumConstantDecl")
    values = [children(constant, "ConstantExpr")[0]["value"] for constant in constants]
    if values == [str(value) for value in range(len(values))]:
        values = [f"range({len(values)})"]
    if len(constants) == 1:
        return f"{constants[0]['name']} = {values[0]}"
    return enclosed("(", (constant["name"] for constant in constants), f") = {', '.join(values)}")


def structure(node: Node, name: str) -> Iterator[str]:
    """A field's type that has no name in C gets that of the struct and the field."""
    fields = []
    for child in children(node, "RecordDecl", "FieldDecl"):
        if child["kind"] == "RecordDecl":
            nested = child
            continue
        spelling, kind = child["type"]["qualType"], f"{name}_{child['name']}"
        if spelling.startswith("struct ("):
            yield from structure(nested, kind)
        elif "(*)" in spelling:
            yield f"{kind} = {ctype(spelling)}"
        else:
            kind = ctype(spelling)
        fields.append(f'("{child["name"]}", {kind})')
    body = "\n" + enclosed("    _fields_ = (", fields, ",)") if fields else " ..."
    yield f"\nclass {name}(c.Structure):{body}"


def signature(node: Node) -> str:
    parameters = (each["type"]["qualType"] for each in children(node, "ParmVarDecl"))
    kinds = map(ctype, [node["type"]["qualType"].partition("(")[0], *parameters])
    return enclosed(f'    "{node["name"]}": [', kinds, "],")


def main() -> None:
    command = ["clang-22", "-xc", f"-I{INCLUDE}", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-"]
    unit = json.loads(subprocess.check_output(command, input=SOURCE, text=True))
    ours = [node for node in unit["inner"] if node.get("name", "").startswith("kiln_")]
    for node in ours:
        spelling = node.get("type", {}).get("qualType", "")
        if node["kind"] == "TypedefDecl" and not spelling.startswith("struct"):
            types[node["name"]] = "c.c_int" if spelling.startswith("enum") else ctype(spelling)

    print(PREFACE, "", *map(enumeration, children(unit, "EnumDecl")), sep="\n")
    for node in children({"inner": ours}, "RecordDecl"):
        print(*structure(node, node["name"]), sep="\n")
    print("\n# Each function's result, and then its parameters.")
    print("SIGNATURES: dict[str, list[Any]] = {")
    print(*map(signature, children({"inner": ours}, "FunctionDecl")), "}", sep="\n")


if __name__ == "__main__":
    main()
