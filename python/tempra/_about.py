"""What a model's file says about itself."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from . import _core
from ._errors import InputError
from ._values import Kind

if TYPE_CHECKING:
    from ._core import Described, Source

# Before this IR version every initializer had to be listed as an input, and so none counts as one.
_FIRST_WITH_OVERRIDES = 4


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free dimension is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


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

    @staticmethod
    def read(source: Source) -> About:
        return About(*_core.about(source, []))

    @property
    def overridable(self) -> list[Described]:
        return self.initialized if self.ir_version >= _FIRST_WITH_OVERRIDES else []

    @property
    def dim_names(self) -> set[str]:
        """Those of the inputs."""
        kinds = [kind.item or kind for kind in map(Kind.of, self.inputs)]
        return {dim for kind in kinds for dim in kind.shape or [] if isinstance(dim, str)} - {"?"}

    def metadata(self) -> ModelMetadata:
        producer, graph, domain, doc, graph_doc = self.texts
        properties = dict(zip(self.keys, self.values, strict=True))
        return ModelMetadata(producer, graph, domain, doc, graph_doc, self.version, properties)

    def node_args(self, kinds: Iterable[Kind], declared: list[Described]) -> list[NodeArg]:
        """As in onnxruntime, a dimension is the size that was inferred, or else what the file
        says, or else the name of the input's dimension that it equals."""
        shapes, names = {value[0]: value[2] for value in declared}, self.dim_names

        def merged(found: int | str, written: int | str) -> int | str | None:
            if isinstance(found, int):
                return found
            if written != "?":
                return written
            return found if found in names or (found != "?" and not self.ir_version) else None

        def node_arg(kind: Kind) -> NodeArg:
            is_tensor = kind.item is None and kind.labels is None
            found = kind.shape if is_tensor and kind.shape else []
            written = shapes.get(kind.name) or []
            written = written if len(written) == len(found) else ["?"] * len(found)
            return NodeArg(kind.name, kind.spelling, list(map(merged, found, written)))

        return list(map(node_arg, kinds))


def require_unchanged(source: Source, stamp: str) -> None:
    """For a session that reads its model again, to make another build."""
    if source[1] and About.read(source).stamp != stamp:
        raise InputError(
            f"{os.fsdecode(source[0])} or its external data has changed since the "
            "session was opened; open it again"
        )
