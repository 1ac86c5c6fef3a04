"""Python's values in the forms that the extension takes and gives."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._errors import InputError, UnsupportedError, make_error

if TYPE_CHECKING:
    from ._core import Described, Output, Packed

STRING, SEQUENCE, OPTIONAL, MAP = 8, 256, 257, 258

# By ONNX's number: the name in NumPy or ml_dtypes, and in ONNX Runtime where that differs.
_TYPES = {
    1: "float32 float", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    8: "object string", 9: "bool", 10: "float16", 11: "float64 double", 12: "uint32", 13: "uint64",
    16: "bfloat16", 17: "float8_e4m3fn float8e4m3fn", 18: "float8_e4m3fnuz float8e4m3fnuz",
    19: "float8_e5m2 float8e5m2", 20: "float8_e5m2fnuz float8e5m2fnuz", 21: "uint4", 22: "int4",
    23: "float4_e2m1fn float4e2m1", 24: "float8_e8m0fnu float8e8m0", 25: "uint2", 26: "int2",
    27: "float6_e2m3fn float6e2m3", 28: "float6_e3m2fn float6e3m2",
}  # fmt: skip
_NUMBERS = {names.split()[0]: number for number, names in _TYPES.items()}
_FIRST_OF_ML_DTYPES = 16
_SIGNED_BELOW_A_BYTE = (22, 26)
BITS_BELOW_A_BYTE = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}


class _Dtypes(dict[int, np.dtype[Any]]):
    def __missing__(self, number: int) -> np.dtype[Any]:
        name = _TYPES[number].split()[0]
        if number >= _FIRST_OF_ML_DTYPES:
            try:
                importlib.import_module("ml_dtypes")
            except ImportError:
                raise UnsupportedError(f"NumPy has no {name}; pip install ml_dtypes") from None
        return self.setdefault(number, np.dtype(name))


_DTYPES = _Dtypes()
_core.bind(np.ndarray, _DTYPES, make_error)


def dtype_of(element: Any) -> np.dtype[Any]:
    """From ONNX's number for a type, or anything that NumPy takes for one."""
    if not isinstance(element, int):
        dtype: np.dtype[Any] = np.dtype(element)
        if dtype.name in _NUMBERS:
            return dtype
    elif element in _TYPES:
        return _DTYPES[element]
    raise UnsupportedError(f"tensors cannot be of type {element}")


@dataclass(frozen=True)
class Kind:
    """What a model's input or output holds."""

    name: str = ""
    type: int = 0
    shape: list[int | str] | None = None
    item: Kind | None = None
    keys: Kind | None = None
    labels: list[int | str] | None = None

    @staticmethod
    def of(described: Described) -> Kind:
        name, number, shape, item, keys, labels = described
        return Kind(name, number, shape, item and Kind.of(item), keys and Kind.of(keys), labels)

    @staticmethod
    def like(name: str, array: Any) -> Kind:
        return Kind(name, _NUMBERS[array.dtype.name])

    @property
    def has_gradient(self) -> bool:
        return self.element in ("float", "double", "float16", "bfloat16")

    @property
    def element(self) -> str:
        return _TYPES.get(self.type, "undefined").split()[-1]

    @property
    def spelling(self) -> str:
        """As ONNX Runtime spells it."""
        if self.labels is not None:
            key = "string" if self.labels and isinstance(self.labels[0], str) else "int64"
            return f"seq(map({key},tensor(float)))"
        if self.keys and self.item:
            return f"map({self.keys.element},{self.item.spelling})"
        if self.item:
            return f"{'seq' if self.type == SEQUENCE else 'optional'}({self.item.spelling})"
        return f"tensor({self.element})"

    @property
    def is_plain(self) -> bool:
        """Whether the extension's array is already the result."""
        return 0 < self.type < _FIRST_OF_ML_DTYPES and self.type != STRING and self.labels is None


def number_of(spelling: str) -> int:
    """ONNX's number for the elements of a type such as "tensor(float)"."""
    for number in _TYPES:
        if Kind("", number).spelling == spelling:
            return number
    raise InputError(f"{spelling!r} is not a type of tensor")


def encoded(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def _as_array(kind: Kind, value: Any) -> Any:
    """Python's own numbers take the input's type, unless that would change what they are."""
    if hasattr(value, "__array__") or not kind.type:
        return np.asarray(value)
    if kind.type == STRING:
        return np.array(value, object)
    given, dtype = np.asarray(value), _DTYPES[kind.type]
    if given.size and given.dtype.kind not in "biuf":
        raise TypeError(f"it holds {given.dtype}, not numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = given.astype(dtype)
    if dtype.kind not in "biu" and (np.isfinite(given) & ~np.isfinite(converted)).any():
        raise ValueError(f"not all of its values fit {dtype}")
    if dtype.kind in "biu" and not np.array_equal(converted, given):
        raise ValueError(f"not all of its values are {dtype}")
    return converted


def _pack_tensor(kind: Kind, value: Any) -> Packed:
    array = _as_array(kind, value)
    dims = np.array(array.shape, np.int64)
    if array.dtype.kind in "OSUT":
        items = array.ravel().tolist()
        for item in items:
            if not isinstance(item, str | bytes):
                raise TypeError(f"it holds a {type(item).__name__} as an object, and not a string")
        return STRING, dims, [encoded(item) for item in items]
    if array.dtype.name not in _NUMBERS:
        raise TypeError(f"tensors cannot be {array.dtype}")
    number = _NUMBERS[array.dtype.name]
    if number in _SIGNED_BELOW_A_BYTE:
        array = array.astype(np.int8)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return number, dims, np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _pack(kind: Kind, value: Any) -> Packed:
    if not kind.item:
        if value is None:
            raise TypeError("it is None")
        return _pack_tensor(kind, value)
    if kind.keys:
        if isinstance(value, list) and len(value) == 1:
            (value,) = value
        if not isinstance(value, Mapping):
            raise TypeError(f"it must be a dict, not a {type(value).__name__}")
        items = [_pack(kind.keys, list(value)), _pack(kind.item, list(value.values()))]
    elif kind.type == OPTIONAL:
        items = [] if value is None else [_pack(kind.item, value)]
    else:
        items = [_pack(kind.item, item) for item in value]
    return kind.type, np.array([len(items)], np.int64), items


def pack(kind: Kind, value: Any) -> Packed:
    try:
        return _pack(kind, value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"input {kind.name!r} cannot be read: {error}") from None


def unpack(output: Output, labels: list[int | str] | None = None) -> Any:
    if labels is not None:
        rows = output.reshape(-1, len(labels)).tolist()
        return [dict(zip(labels, row, strict=True)) for row in rows]
    if not isinstance(output, tuple):
        signed = output.dtype.name in ("int4", "int2")
        return output.view(np.int8).astype(output.dtype) if signed else output
    number, shape, contents = output
    if number == STRING:
        return np.array(contents, object).reshape(shape)
    items = [unpack(item) for item in contents]
    if number == MAP:
        return dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
    if number == OPTIONAL:
        return items[0] if items else None
    return items


def from_copy(number: int, shape: tuple[int, ...], contents: Any) -> Any:
    """An array from its type, its shape, and a list of strings or a buffer."""
    if number == STRING:
        return unpack((number, shape, contents))
    return unpack(np.frombuffer(contents, _DTYPES[number]).reshape(shape))
