"""A SessionOptions that was made by the real onnxruntime.

It has no way to list the weights that were added to it, and ignoring those would change results.
So onnxruntime opens a probe with it: a model whose outputs are empty constants, with the names of
the real model's. Any that comes back changed was in the options.
"""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._about import About
from .._errors import UnsupportedError
from .._values import encoded
from .devices import PROVIDER

_EMPTY = (0, 1009)  # A shape that no real weight has.
_lock = threading.Lock()


def is_onnxruntimes(options: Any) -> bool:
    return any(kind.__module__.startswith("onnxruntime.") for kind in type(options).__mro__)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    """In protobuf's encoding, so that this needs no `onnx`."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _constant(name: bytes, shape: Sequence[int], contents: bytes = b"") -> bytes:
    """A graph's `initializer` of floats, and its `output` of that name."""
    tensor = b"".join(_field(1, size) for size in shape) + _field(2, 1) + _field(8, name)
    output = _field(1, name) + _field(2, _field(1, _field(1, 1)))
    return _field(5, tensor + contents) + _field(12, output)


def _write_probe(folder: Path, names: Sequence[str], has_external_data: bool) -> Path:
    graph = _field(2, b"probe") + b"".join(_constant(encoded(name), _EMPTY) for name in names)
    if has_external_data:
        # If the options hold files, onnxruntime looks for this one only among them, and fails.
        (folder / "probe.data").write_bytes(bytes(4))
        location = _field(13, _field(1, b"location") + _field(2, b"probe.data")) + _field(14, 1)
        graph += _constant(b"the probe's external data", [1], location)
    (folder / "probe.onnx").write_bytes(_field(1, 7) + _field(8, _field(2, 13)) + _field(7, graph))
    return folder / "probe.onnx"


@contextlib.contextmanager
def _writing_nothing(options: Any) -> Iterator[None]:
    with _lock:
        kept = options.optimized_model_filepath, options.enable_profiling
        options.optimized_model_filepath, options.enable_profiling = "", False
        try:
            yield
        finally:
            options.optimized_model_filepath, options.enable_profiling = kept


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"Tempra cannot use onnxruntime's own SessionOptions when {what}; "
        "make the options with tempra.SessionOptions()"
    )


def refuse_hidden_weights(options: Any, about: About, saves_by_entry: bool) -> None:
    from .replace import real_onnxruntime

    names = sorted(set(about.constant_names) - {""})
    if not names:
        return
    if saves_by_entry:  # An entry cannot be taken back, so the probe would be saved there.
        raise _refusal("it has the entry session.optimized_model_filepath")
    with tempfile.TemporaryDirectory() as folder, _writing_nothing(options):
        path = _write_probe(Path(folder), names, about.external_file_count > 0)
        try:
            values = real_onnxruntime().InferenceSession(path, options, [PROVIDER]).run(names, {})
        except Exception as error:  # onnxruntime's exceptions have no other base.
            raise _refusal("it holds external initializers or files") from error
    for name, value in zip(names, values, strict=True):
        if value.shape != _EMPTY:
            raise _refusal(f"it holds the initializer {name!r}")
