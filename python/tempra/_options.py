"""Models and keyword arguments as the extension takes them."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Protocol, TypeAlias, TypedDict

from ._errors import UsageError
from ._values import Kind, encoded, pack

if TYPE_CHECKING:
    from ._core import Setting, Source


class _Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


Path: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Path | bytes | bytearray | memoryview | BinaryIO | _Proto


class Options(TypedDict, total=False):
    """The command line's flags. docs/python.md says which is which."""

    target: str
    dims: Mapping[str, int | str]
    shapes: Mapping[str, Sequence[int]]
    consts: Mapping[str, Any]
    state: Mapping[str, str]
    operators: Mapping[str, str]
    weights: Literal["auto", "source", "file"]
    threads: int | Literal["auto"]
    precision: Literal["f32", "bf16"]
    device_limits: Mapping[str, int]
    optimise: bool
    variant: str
    cc: str
    runner: str
    seed: int
    grad: str | Sequence[str]
    grad_outputs: str | Sequence[str]
    derivative: Literal["vjp", "jvp", "jacobian", "hvp"]


def source_of(model: Model) -> Source:
    if isinstance(model, str | os.PathLike):
        path = os.fsencode(model)
        if b"\0" in path:
            raise UsageError("a model's path cannot hold a NUL; give a model's contents as bytes")
        return path, True
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), False
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString(), False
    if hasattr(model, "read"):
        return model.read(), False
    raise TypeError(f"a model is a path, bytes or a ModelProto, not a {type(model).__name__}")


def _settings_for(key: str, value: Any) -> list[Setting]:
    if key == "dims":
        return [(b"--dim", encoded(f"{name}={size}")) for name, size in value.items()]
    if key == "state":
        return [(b"--state", encoded(f"{name}={output}")) for name, output in value.items()]
    if key == "device_limits":
        return [(b"--device-limit", encoded(f"{name}={n:d}")) for name, n in value.items()]
    if key == "shapes":
        texts = (f"{name}={'x'.join(map(str, shape))}" for name, shape in value.items())
        return [(b"--shape", encoded(text)) for text in texts]
    if key == "consts":
        # Copies, since a session builds its derivatives from them later.
        copies = {name: copy.deepcopy(pack(Kind(name), x)) for name, x in value.items()}
        return [(b"--const", encoded(name), packed) for name, packed in copies.items()]
    if key == "operators":
        return [(b"--op", encoded(line), encoded(source)) for line, source in value.items()]
    if key in ("grad", "grad_outputs"):
        patterns = [value] if isinstance(value, str) else value
        return [(encoded(f"--{key.replace('_', '-')}"), encoded(text)) for text in patterns]
    if key == "optimise":
        return [] if value else [(b"-O0", None)]
    return [(encoded(f"--{key}"), encoded(str(value)))]


def settings_of(options: Options) -> list[Setting]:
    settings = []
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise TypeError(
                f"there is no option {key!r}; they are {', '.join(Options.__annotations__)}"
            )
        if value is not None:
            settings += _settings_for(key, value)
    return settings
