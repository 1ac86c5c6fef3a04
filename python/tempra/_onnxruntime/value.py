"""OrtValue: a tensor whose memory stays where it is, or any other value of a model."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._errors import BindingError, UnsupportedError
from .._values import BITS_BELOW_A_BYTE, STRING, Kind, dtype_of
from .devices import OrtMemoryInfo, require_cpu

_DLPACK_CPU = 1, 0


def _plain_dtype(element: Any) -> np.dtype[Any]:
    """A type whose elements lie in memory as they do in onnxruntime."""
    dtype = dtype_of(element)
    number = Kind.like("", np.empty(0, dtype)).type
    if number == STRING or number in BITS_BELOW_A_BYTE or not dtype.isnative:
        raise UnsupportedError(f"a tensor of {dtype} cannot be given as raw memory; pass an array")
    return dtype


def array_at(address: int, element: Any, shape: Sequence[int]) -> Any:
    """A view of the caller's memory."""
    dtype, sizes = _plain_dtype(element), [int(size) for size in shape]
    if min(sizes, default=0) < 0:
        raise BindingError(f"{sizes} is not a shape")
    if not math.prod(sizes):
        return np.empty(sizes, dtype)
    if not address:
        raise BindingError(f"the address of a tensor of shape {sizes} is 0")
    memory: Any = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return np.ndarray(sizes, dtype, memory)


def _spelling(contents: Any) -> str:
    if isinstance(contents, list):
        return f"seq({_spelling(contents[0]) if contents else 'tensor(undefined)'})"
    if isinstance(contents, dict):
        key, item = next(iter(contents.items()), (0, 0.0))
        names = {str: "string", int: "int64", float: "float"}
        return f"map({names[type(key)]},tensor({names[type(item)]}))"
    return Kind.like("", contents).spelling


def _own_view(contents: Any) -> Any:
    """The same memory, under a shape that no assignment to another array's `shape` changes."""
    return contents.view() if isinstance(contents, np.ndarray) else contents


class _Capsule:
    """A bare DLPack capsule, in the form that NumPy takes."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


class OrtValue:
    """Make one with a class method. It shares the memory of a contiguous array."""

    def __init__(self, ortvalue: Any, numpy_obj: Any = None, session: Any = None) -> None:
        """From another value, or from what run() takes and gives. onnxruntime needs the other
        arguments only to keep them alive."""
        self._contents = _own_view(contents_of(ortvalue))

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        array = np.asarray(numpy_obj, order="C")
        return cls(array.astype(object) if array.dtype.kind in "SUT" else array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> OrtValue:
        """The array's bytes, read as that type."""
        dtype = _plain_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise BindingError(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        require_cpu(memory_info.name if memory_info else device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        array = np.from_dlpack(data if hasattr(data, "__dlpack__") else _Capsule(data))
        if not array.flags.c_contiguous:
            raise BindingError("a tensor from DLPack must be contiguous")
        if array.flags.writeable or not array.size:
            return cls(array)
        # NumPy marks all memory from a producer of DLPack before 1.0 as read-only.
        if isinstance(data, np.ndarray):
            return cls(data)
        view = array_at(array.ctypes.data, array.dtype, array.shape)
        view.base.owner = array
        return cls(view)

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: Any) -> NoReturn:
        raise UnsupportedError("Tempra has no SparseTensor; give a dense array")

    def as_sparse_tensor(self) -> NoReturn:
        raise BindingError("the value is not a sparse tensor")

    def numpy(self) -> Any:
        """The tensor's own memory, and not a copy."""
        if not self.is_tensor():
            raise BindingError("the value is not a tensor")
        return _own_view(self._contents)

    def data_ptr(self) -> int:
        array = self.numpy()
        _plain_dtype(array.dtype)
        return int(array.ctypes.data) if array.size else 0

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return _spelling(
            self._contents if isinstance(self._contents, list | dict) else self.numpy()
        )

    def element_type(self) -> int:
        is_filled_sequence = self.is_tensor_sequence() and self._contents
        return Kind.like("", self._contents[0] if is_filled_sequence else self.numpy()).type

    def tensor_size_in_bytes(self) -> int:
        array = self.numpy()
        bits = BITS_BELOW_A_BYTE.get(self.element_type(), 8 * array.itemsize)
        return int(array.size * bits + 7) // 8

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        items = self._contents
        return isinstance(items, list) and all(isinstance(item, np.ndarray) for item in items)

    def update_inplace(self, data: Any) -> None:
        """Copies as many elements of the same type, from an array or an OrtValue."""
        place, array = self.numpy(), data.numpy() if isinstance(data, OrtValue) else data
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"the data must be an array or an OrtValue, not a {type(data).__name__}"
            )
        if (array.dtype, array.size) != (place.dtype, place.size):
            raise BindingError(
                f"a tensor of {place.dtype}{list(place.shape)} cannot take "
                f"{array.dtype}{list(array.shape)}"
            )
        np.copyto(place, array.reshape(place.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy()
        return np.asarray(array, dtype) if copy is None else np.array(array, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    # Programs reach for the C++ object that onnxruntime's class wraps, mostly for DLPack.

    @property
    def _ortvalue(self) -> OrtValue:
        return self

    def _get_c_value(self) -> OrtValue:
        return self

    def to_dlpack(self) -> Any:
        return self.__dlpack__()


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def reserve(self, count: int) -> None:
        """A list grows by itself."""

    def shrink_to_fit(self) -> None:
        """A list shrinks by itself."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Any) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return list(map(to_tensor, capsules)) if to_tensor else capsules


def contents_of(value: Any) -> Any:
    return value._contents if isinstance(value, OrtValue) else value


def captured(value: Any) -> Any:
    """An input for a later run. As in onnxruntime, a contiguous array of numbers will be read
    where it lies, and anything else is copied now, since the caller may go on to change it."""
    value = contents_of(value)
    if isinstance(value, np.ndarray):
        is_shared = value.flags.c_contiguous and value.dtype.kind not in "OSUT"
        return value.view() if is_shared else value.copy()
    return copy.deepcopy(value) if isinstance(value, list | dict) else value


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, place in list(zip(src, dst, strict=True)):
        place.update_inplace(source)
