"""The parts of onnxruntime that Tempra lacks. Their names can be imported and used in annotations
and isinstance(), and any other use raises UnsupportedError."""

from typing import Any, NoReturn

from .._errors import UnsupportedError


class _Refusing(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"Tempra has no {cls.__name__}; {cls.__doc__}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls.__call__


def _refused(name: str, advice: str) -> type:
    return _Refusing(name, (), {"__doc__": advice})


_MERGE = "merge the adapter into the model, or give its tensors as inputs"
_COMPILE = "tempra.compile(shared=True) saves a built model"
_CPU = "it runs the whole model itself, on the CPU"

SparseTensor = _refused("SparseTensor", "give a dense array")
LoraAdapter = _refused("LoraAdapter", _MERGE)
AdapterFormat = _refused("AdapterFormat", _MERGE)
ModelCompiler = _refused("ModelCompiler", _COMPILE)
ModelPackage = _refused("ModelPackage", _COMPILE)
ModelPackageComponentContext = _refused("ModelPackageComponentContext", _COMPILE)
ModelPackageContext = _refused("ModelPackageContext", _COMPILE)
ModelPackageOptions = _refused("ModelPackageOptions", _COMPILE)
OrtEpContextData = _refused("OrtEpContextData", _COMPILE)
OrtEpContextDataBuffer = _refused("OrtEpContextDataBuffer", _COMPILE)
OrtExternalInitializerInfo = _refused("OrtExternalInitializerInfo", _COMPILE)
OrtEpAssignedNode = _refused("OrtEpAssignedNode", _CPU)
OrtEpAssignedSubgraph = _refused("OrtEpAssignedSubgraph", _CPU)
OrtSyncStream = _refused("OrtSyncStream", _CPU)
