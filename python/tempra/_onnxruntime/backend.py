"""onnxruntime.backend, whose results are lists. It needs onnx."""

from __future__ import annotations

from typing import Any

from .._session import InferenceSession
from ..backend import TempraBackend, TempraRep


class OnnxRuntimeBackendRep(TempraRep):
    def run(self, inputs: Any, **kwargs: Any) -> Any:
        return list(super().run(inputs))


class OnnxRuntimeBackend(TempraBackend):
    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **kwargs: Any) -> bool:
        return super().is_compatible(model, device or "CPU", **kwargs)

    @classmethod
    def prepare(cls, model: Any, device: str | None = None, **kwargs: Any) -> TempraRep:
        """The model may also be a session, or already prepared."""
        if not isinstance(model, TempraRep | InferenceSession):
            model = super().prepare(
                model, device or "CPU", threads=kwargs.get("intra_op_num_threads") or None
            )
        return OnnxRuntimeBackendRep(model.session if isinstance(model, TempraRep) else model)


is_compatible = OnnxRuntimeBackend.is_compatible
prepare = OnnxRuntimeBackend.prepare
run = OnnxRuntimeBackend.run_model
supports_device = OnnxRuntimeBackend.supports_device
