"""Flags that build for each vector layer, with plain loops for one that may be missing."""

import platform

import pytest
from cli_support import ROOT, runs

STRICT = "-std=c99 -Wall -Wextra -Werror"
WIDE = ["--cc", f"'{ROOT}/tests/kernels/wide_cc.py' -O0", "--runner", "env"]
TARGETS = {
    "native": ["--cc", f"cc {STRICT}"],
    "c": ["--cc", f"cc -pedantic {STRICT}"],
    "portable": ["--cc", f"cc -O1 {STRICT}"],
    "aarch64+dotprod": [],
    "x86-64-v3": ["--cc", f"cc {STRICT}"],
    "x86-64-v4": WIDE,
    "x86-64-v4+vnni": WIDE,
}


def flags_for(target):
    if TARGETS[target] is WIDE:
        if platform.machine() != "x86_64":
            pytest.skip("needs an x86-64 machine")
    elif not runs(target):
        pytest.skip(f"cannot run {target}")
    return ["--target", target, *TARGETS[target]]
