"""What a model's file says about itself."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from . import _core
from ._errors import InputError
from ._values import OPTIONAL, Kind

if TYPE_CHECKING:
    from ._core import Described, Source

# Before this IR version every initializer had to be listed as an input, and so none counts as one.
_FIRST_WITH_OVERRIDES = 4


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or an output. A free dimension is its name, or None if it has none."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since programs fill in its free dimensions."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def _shape_of(kind: Kind) -> list[int | str]:
    if kind.type == OPTIONAL and kind.item:
        return _shape_of(kind.item)
    return kind.shape if kind.shape and kind.item is None and kind.labels is None else []


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class About(NamedTuple):
    texts: list[str]  # In the order of ModelMetadata.
    version: int
    keys: list[str]
    values: list[str]
    stamp: str
    external_file_count: int
    ir_version: int  # 0 for a saved library, which declares nothing.
    inputs: list[Described]
    outputs: list[Described]
    initialized: list[Described]
    dim_names: list[str]  # Tempra's name for each free axis of the inputs.
    written_names: list[str]  # The file's names for them, which may be "" or "None".
    constant_names: list[str]

    @staticmethod
    def read(source: Source) -> About:
        return About(*_core.about(source, []))

    @property
    def overridable(self) -> list[Described]:
        return self.initialized if self.ir_version >= _FIRST_WITH_OVERRIDES else []

    def dims_for(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """By Tempra's names, from sizes by those or by the file's. Other names are left out."""
        if not self.ir_version:
            return dict(sizes)
        axes = zip(self.dim_names, self.written_names, strict=True)
        return {axis[0]: sizes[name] for axis in axes for name in axis if name and name in sizes}

    def metadata(self) -> ModelMetadata:
        producer, graph, domain, doc, graph_doc = self.texts
        properties = dict(zip(self.keys, self.values, strict=True))
        return ModelMetadata(producer, graph, domain, doc, graph_doc, self.version, properties)

    def node_args(self, kinds: Iterable[Kind], declared: list[Described]) -> list[NodeArg]:
        """As in onnxruntime, a dimension is the size that was inferred, or else what the file
        says, or else the name of the input's dimension that it equals."""
        shapes = {kind.name: _shape_of(kind) for kind in map(Kind.of, declared)}
        names = dict(zip(self.dim_names, self.written_names, strict=True))

        def merged(found: int | str, written: int | str) -> int | str | None:
            if isinstance(found, int):
                return found
            if written != "?":
                return written
            return names.get(found) or (found if found != "?" and not self.ir_version else None)

        def node_arg(kind: Kind) -> NodeArg:
            found, written = _shape_of(kind), shapes.get(kind.name, [])
            written = written if len(written) == len(found) else ["?"] * len(found)
            return NodeArg(kind.name, kind.spelling, tuple(map(merged, found, written)))

        return list(map(node_arg, kinds))


def require_unchanged(source: Source, stamp: str) -> None:
    """For a session that reads its model again, to make another build."""
    if source[1] and About.read(source).stamp != stamp:
        raise InputError(
            f"{os.fsdecode(source[0])} or its external data has changed since the "
            "session was opened; open it again"
        )
