"""Tests of the dialect, the passes and the PTX. Run them all with `lit-22 -sv build/test/lit`."""

import os
import shlex
import subprocess
import sys

import lit.formats

config.name = "Kiln"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)

config.environment["PATH"] = os.pathsep.join(
    [config.kiln_tools_dir, config.llvm_tools_dir, config.environment["PATH"]]
)
config.environment["KILN_CACHE_DIR"] = os.path.join(config.test_exec_root, "kernel-cache")
# A variable that a CHECK line defines ends at the next CHECK-LABEL, unless its name starts with $.
config.environment["FILECHECK_OPTS"] = "--enable-var-scope"

# `--param target=sm100` sets what the `kiln` program compiles for. IR names its own target.
target = lit_config.params.get("target", "sm90")
arch = {"sm80": "sm_80", "sm90": "sm_90a", "sm100": "sm_100"}[target]
config.environment["KILN_TARGET"] = target
config.available_features.add(target)

inputs = shlex.quote(os.path.join(config.test_source_root, "Inputs"))
# Code generation's tests give the roles, and leave layouts, waits and offsets to the passes.
complete = "kiln-opt --kiln-assign-layouts --kiln-place-waits --kiln-allocate-resources"
config.substitutions += [
    ("%{inputs}", inputs),
    ("%{sm}", target.removeprefix("sm")),
    # Ops of the dialect `test` stand for whatever makes or uses the values under test.
    ("%{opt}", "kiln-opt --allow-unregistered-dialect"),
    ("%{to-threads}", f"{complete} --kiln-lower-to-threads --canonicalize --cse"),
    ("%{to-ptx}", f"{complete} --kiln-lower --kiln-print-ptx -o /dev/null"),
]

if config.ptxas:
    config.available_features.add("ptxas")
    config.substitutions += [
        # Assembles its standard input, and prints a report.
        ("%{ptxas}", f"{shlex.quote(config.ptxas)} -arch={arch} -v -o %t.{target}.cubin - 2>&1"),
        ("%{ptxas-sm103}", f"{shlex.quote(config.ptxas)} -arch=sm_103 -v -o /dev/null - 2>&1"),
        # Fails if the report has a spill or a note. ptxas itself exits with 0 after either.
        ("%{is-clean}", f"FileCheck {inputs}/clean-report.txt"),
        # sm80's fastest schedules take all 255 registers, and gain more than a small spill costs.
        ("%{is-fit}", f"FileCheck {inputs}/{'tight' if target == 'sm80' else 'clean'}-report.txt"),
    ]
    if "release 13.0," in subprocess.check_output([config.ptxas, "--version"], text=True):
        config.available_features.add("ptxas-13.0")

nvdisasm = os.path.join(os.path.dirname(config.ptxas), "nvdisasm")
if config.ptxas and os.path.exists(nvdisasm):
    config.available_features.add("nvdisasm")
    config.substitutions += [
        # The machine code of the last `%{ptxas}`.
        ("%{sass}", f"{shlex.quote(nvdisasm)} -c %t.{target}.cubin"),
        ("%{check-operands}", f"{shlex.quote(sys.executable)} {inputs}/kept_operands.py"),
    ]
