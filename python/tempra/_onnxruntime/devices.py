"""Descriptions of devices, memory and providers. A session's values are always on the CPU."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._errors import UnsupportedError
from .enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)

PROVIDER = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"a session's values are on the CPU, and not on {device_type!r}")


def check_providers(providers: Providers | None, stacklevel: int) -> None:
    names = [name if isinstance(name, str) else name[0] for name in providers or []]
    if names and PROVIDER not in names:
        warnings.warn(
            f"Tempra runs the model on the CPU, not with {names}", stacklevel=stacklevel + 1
        )


class OrtDevice:
    """The CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        require_cpu(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return OrtMemoryInfoDeviceType.CPU.value

    def device_vendor_id(self) -> int:
        return 0

    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType.DEFAULT


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        require_cpu(OrtMemoryInfoDeviceType(device_type).name)
        return OrtMemoryInfo(
            name, allocator_type, device_id, OrtMemType.DEFAULT, device_mem_type, vendor_id
        )


class OrtArenaCfg:
    """Settings for an allocator, which a planned workspace has no use for.

    They are a dict, or the first four of the attributes in order.
    """

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        if len(settings) == 1:
            vars(self).update(settings[0])
        else:
            (
                self.max_mem,
                self.arena_extend_strategy,
                self.initial_chunk_size_bytes,
                self.max_dead_bytes_per_chunk,
            ) = settings


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = PROVIDER
    ep_vendor: str = "Tempra"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        return OrtMemoryInfo() if memory_type == OrtDeviceMemoryType.DEFAULT else None

    def create_sync_stream(self) -> None:
        raise UnsupportedError("the CPU has no streams to synchronise")
