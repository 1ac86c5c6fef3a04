"""The one class of onnxruntime's tools that optimum needs to run a model.

It is served only where onnxruntime, and so the whole of that module, is not installed.
"""

import importlib
from typing import Any

from .._values import dtype_of, number_of


class TypeHelper:
    """From a type as NodeArg spells it, such as "tensor(float)", to its other forms."""

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return number_of(ort_type)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_of(number_of(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), dtype_of(number_of(ort_type)).name)
