"""Checks that ptxas left alone the registers of each wgmma operand that a loop keeps.

usage: nvdisasm -c KERNEL.cubin | kept_operands.py

A kept operand comes from shared memory or a copy on every path, and a computed one on none. So a
register that has both origins was overwritten between two iterations. The PTX is right, and the
emulator cannot see this.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

LABEL = re.compile(r"(\S+):$")
INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]+)\*/\s+(@\S+\s+)?(\S+)\s*(.*?)\s*;")
# A predicate may come before the register that an instruction writes.
RESULT = re.compile(r"(?:P[0-6T], )?R(\d+)\b")
WGMMA = re.compile(r"[HQ]GMMA\.64x(\d+)x\S+ R\d+, (?:R(\d+))?")
FRAGMENT_REGISTERS = 4


@dataclass(eq=False)
class Instruction:
    address: str
    is_conditional: bool
    opcode: str
    operands: str
    predecessors: list["Instruction"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.opcode} {self.operands}"

    def falls_through(self) -> bool:
        leaves = self.opcode in ("BRA", "EXIT") and not re.match(r"!?U?P\d", self.operands)
        return self.is_conditional or not leaves

    def gives_kept_value(self) -> bool:
        return self.opcode.startswith("LDSM") or (self.opcode == "PRMT" and "0x3210" in str(self))

    def results(self) -> range:
        first = RESULT.match(self.operands)
        if not first or self.opcode.startswith(("BAR", "WARPSYNC", "NANOSLEEP", "RET", "BRX")):
            return range(0)
        if wgmma := WGMMA.match(str(self)):
            count = int(wgmma[1]) // 2
        elif re.search(r"\.128|^LDSM.*\.4$", self.opcode):
            count = 4
        elif re.search(r"\.64|\.WIDE|^CS2R$|^LDSM.*\.2$", self.opcode):
            count = 2
        else:
            count = 1
        return range(int(first[1]), int(first[1]) + count)


def parse(lines: Iterable[str]) -> list[Instruction]:
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    for line in lines:
        if label := LABEL.match(line):
            labels[label[1]] = len(code)
        elif found := INSTRUCTION.match(line):
            code.append(Instruction(found[1], bool(found[2]), found[3], found[4]))
    for index, instruction in enumerate(code):
        if index and code[index - 1].falls_through():
            instruction.predecessors.append(code[index - 1])
        if instruction.opcode.startswith("BRA"):
            target = labels[instruction.operands.partition("`(")[2].rstrip(")")]
            code[target].predecessors.append(instruction)
    return code


def writers(register: int, reader: Instruction) -> Iterator[Instruction]:
    """The instructions whose result `reader` may find in the register."""
    pending = list(reader.predecessors)
    seen = set(pending)
    while pending:
        instruction = pending.pop()
        if register in instruction.results():
            yield instruction
            if not instruction.is_conditional:
                continue
        pending += [earlier for earlier in instruction.predecessors if earlier not in seen]
        seen.update(instruction.predecessors)


def main() -> int:
    kept = overwritten = 0
    for instruction in parse(sys.stdin):
        wgmma = WGMMA.match(str(instruction))
        if not wgmma or not wgmma[2]:
            continue
        origins = [
            writer
            for offset in range(FRAGMENT_REGISTERS)
            for writer in writers(int(wgmma[2]) + offset, instruction)
            if not writer.opcode.startswith("LDL")  # A spilled value may be of either kind.
        ]
        computed = [writer for writer in origins if not writer.gives_kept_value()]
        if len(computed) == len(origins):
            continue
        kept += 1
        if computed:
            overwritten += 1
            print(f"{instruction.address}: {instruction} reads the result of {computed[0]}")
    print(f"{kept} fragments are kept, and {overwritten} overwritten")
    return overwritten != 0


if __name__ == "__main__":
    sys.exit(main())
