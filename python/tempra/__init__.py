"""Tempra compiles ONNX models to fast, standalone C, and runs them.

>>> session = tempra.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"x": x})
>>> tempra.compile("model.onnx", "out")
"""

import importlib
from types import ModuleType

from . import _core
from ._compile import compile, dump
from ._derivatives import read_weights
from ._errors import (
    BuildError,
    Error,
    InputError,
    InternalError,
    ResourceError,
    RunError,
    UnsupportedError,
    UsageError,
    VerificationError,
)
from ._onnxruntime import api as _api
from ._onnxruntime.api import *  # noqa: F403
from ._onnxruntime.replace import replace_onnxruntime
from ._options import Options
from ._session import Stream
from ._verify import verify

__version__ = _core.version
__all__ = [
    "BuildError",
    "Error",
    "InputError",
    "InternalError",
    "Options",
    "ResourceError",
    "RunError",
    "Stream",
    "UnsupportedError",
    "UsageError",
    "VerificationError",
    "compile",
    "dump",
    "read_weights",
    "replace_onnxruntime",
    "verify",
]
__all__ += _api.__all__


def __getattr__(name: str) -> ModuleType:
    """These modules are imported when they are first used, and two need more than NumPy."""
    if name in ("backend", "data", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
