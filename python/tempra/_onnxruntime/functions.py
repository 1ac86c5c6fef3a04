"""The functions of onnxruntime's module."""

import platform
from typing import Any, NoReturn

from .. import _core
from .._errors import UnsupportedError
from .devices import PROVIDER, OrtEpDevice
from .options import defaults

# The release of onnxruntime whose interface this is.
VERSION = "1.32.0"

_OTHER_PROVIDERS = (
    "Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN "
    "WebGpu Xnnpack CANN Azure"
)


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    """The names that onnxruntime knows, against which programs check their settings."""
    return [f"{name}ExecutionProvider" for name in _OTHER_PROVIDERS.split()] + [PROVIDER]


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Tempra {_core.version}, with the interface of onnxruntime {VERSION}"


def print_debug_info() -> None:
    print(f"{get_build_info()}\nPython {platform.python_version()} on {platform.platform()}")


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are opened afterwards."""
    defaults["seed"] = seed % 2**63


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """For later sessions whose options have use_per_session_threads off."""
    defaults["threads"] = intra_op_num_threads or "auto"


def register_execution_provider_library(name: str, path: str) -> NoReturn:
    raise UnsupportedError(f"Tempra cannot load the provider {name!r}")


def unregister_execution_provider_library(name: str) -> NoReturn:
    raise UnsupportedError(f"Tempra has not loaded the provider {name!r}")


def _for_logging(*arguments: Any, **keywords: Any) -> None:
    """Tempra keeps no log and sends no telemetry."""


def _for_allocators(*arguments: Any, **keywords: Any) -> None:
    """A session plans its own workspace."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """A session needs no other libraries."""


set_default_logger_severity = _for_logging
set_default_logger_verbosity = _for_logging
set_default_logger_callback = _for_logging
enable_telemetry_events = _for_logging
disable_telemetry_events = _for_logging
create_and_register_allocator = _for_allocators
create_and_register_allocator_v2 = _for_allocators
